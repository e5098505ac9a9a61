// Sends Node.js's fetch, and the default agents of http and https, through the sandbox's proxy. NODE_OPTIONS loads it.
// Older versions ignore the proxy's variables, and some newer ones that can be told to obey them warn on stderr.
'use strict';

const http = require('http');
const https = require('https');
const net = require('net');
const tls = require('tls');

const OWN = /^(127\.[\d.]+|0\.0\.0\.0|\[?::1?\]?|sandbox|(.*\.)?localhost)$/i;
const proxy = /^http:\/\/([\d.]+):(\d+)\/?$/.exec(process.env.https_proxy || '');
const { request } = http; // before a test's library replaces it

function tunnel(host, port, tlsOptions, done) {
  const bare = host.replace(/^\[|\]$/g, '');
  const path = `${net.isIPv6(bare) ? `[${bare}]` : bare}:${port}`;
  const asking = request({ host: proxy[1], port: proxy[2], method: 'CONNECT', path, agent: false });
  asking.once('error', done);
  asking.once('connect', (reply, socket, rest) => {
    if (reply.statusCode !== 200) {
      socket.destroy();
      return done(Object.assign(new Error(rest.toString().trim() || `no way to ${path}`), { code: 'ECONNREFUSED' }));
    }
    if (!tlsOptions) return done(null, socket);
    const servername = tlsOptions.servername || (net.isIP(bare) ? undefined : bare);
    const secure = tls.connect({ ...tlsOptions, host: bare, servername, socket }, () => {
      secure.removeListener('error', done);
      done(null, secure);
    });
    secure.once('error', done);
  });
  asking.end();
}

function routeAgent(agent, isSecure) {
  agent.createConnection = function (options, done) {
    if (options.socketPath || options.lookup || OWN.test(options.host || 'localhost')) {
      return Object.getPrototypeOf(this).createConnection.call(this, options, done);
    }
    tunnel(options.host, options.port, isSecure && options, done);
  };
}

function routeFetch() {
  void globalThis.Response; // loads the library behind fetch, which makes the default dispatcher
  const direct = globalThis[Symbol.for('undici.globalDispatcher.2')] || globalThis[Symbol.for('undici.globalDispatcher.1')];
  if (!direct || direct.constructor.name !== 'Agent') return; // the program has chosen its own
  const proxied = new direct.constructor({
    connect({ hostname, port, protocol, servername }, done) {
      const isSecure = protocol === 'https:';
      tunnel(hostname, port || (isSecure ? 443 : 80), isSecure && { servername }, done);
    },
  });
  const { dispatch } = direct;
  direct.dispatch = (options, handler) =>
    OWN.test(new URL(options.origin).hostname) ? dispatch.call(direct, options, handler) : proxied.dispatch(options, handler);
}

if (proxy) {
  routeAgent(http.globalAgent, false);
  routeAgent(https.globalAgent, true);
  const plainFetch = globalThis.fetch;
  let isRouted = false;
  if (plainFetch) {
    // On the first call, since that library takes a while to load.
    globalThis.fetch = function fetch(input, init = undefined) {
      if (!isRouted) routeFetch();
      isRouted = true;
      return plainFetch(input, init);
    };
  }
}
