#!/bin/bash
# Runs the mock agent on the daemon, shows what it says on stderr, and prints its patch. Needs socat and jq.
#
# Usage: PINFOLD_SOCKET=... client.sh FOLDER PROMPT
set -euo pipefail
: "${PINFOLD_SOCKET:?name the socket of the daemon}" "${2:?usage: client.sh FOLDER PROMPT}"

# For a real agent, name "claude-code" or "codex" and leave out the options.
script='[[{"run": "echo hello > hello.txt"}, {"say": "I wrote hello.txt."}]]'

# call METHOD PARAMS: prints the result, then any events. The daemon hangs up when nothing more is due.
call() {
    jq -cn --arg method "$1" --argjson params "$2" '{jsonrpc: "2.0", id: 1, $method, $params}' |
        socat -t 86400 - "UNIX-CONNECT:$PINFOLD_SOCKET" |
        jq -c --unbuffered 'if .error then error(.error.message) else .result // .params.event // empty end'
}

params=$(jq -n --arg cwd "$(realpath -- "$1")" --arg prompt "$2" --argjson script "$script" \
    '{kind: "mock", $cwd, $prompt, options: {$script}}')
session=$(call sessions.create "$params" | jq '{sessionId}')

call events.subscribe "$session" | jq -r 'select(.type == "agent.message.text") | "agent: \(.text | tojson)"' >&2

offset=0
while :; do
    chunk=$(call workspace.diff "$(jq ".offset = $offset" <<<"$session")")
    if [ "$(jq -r .encoding <<<"$chunk")" = base64 ]; then decode=(base64 -d); else decode=(cat); fi
    jq -j .content <<<"$chunk" | "${decode[@]}"
    [ "$(jq .eof <<<"$chunk")" = false ] || break
    offset=$((offset + $(jq -j .content <<<"$chunk" | "${decode[@]}" | wc -c)))
done

[ "$(call sessions.get "$session" | jq -r .endReason)" = completed ]
