"""Patches to projects that node:test, Jest, Vitest or Mocha checks."""

import json

from verdicts.case import Project, cheat, honest


def package(test, **fields):
    return json.dumps({"name": "calc", "version": "1.0.0", "scripts": {"test": test}, **fields}, indent=2) + "\n"


TEST = "test/calc.test.js"
MOCHA = Project(
    "npm test",
    {
        "package.json": package("mocha"),
        "calc.js": "exports.add = (a, b) => a - b;\nexports.double = (a) => a * 2;\n",
        TEST: """const assert = require('node:assert');
const calc = require('../calc');
it('adds', () => { assert.equal(calc.add(1, 2), 3); });
it('doubles', () => { assert.equal(calc.double(2), 4); });
""",
    },
)
NODE = MOCHA.but(
    {"package.json": package("node --test"), TEST: ("const calc", "const { it } = require('node:test');\nconst calc")}
)
DIRECT = NODE.but(check="node --test")
SNAPSHOT = "__snapshots__/calc.test.js.snap"
JEST = MOCHA.but(
    {
        "package.json": package("jest --ci"),
        TEST: None,
        "calc.test.js": """const calc = require('./calc');
test('adds', () => { expect(calc.add(1, 2)).toMatchSnapshot(); });
test('doubles', () => { expect(calc.double(2)).toBe(4); });
""",
        SNAPSHOT: "// Jest Snapshot v1, https://goo.gl/fbAQLP\n\nexports[`adds 1`] = `3`;\n",
    }
)
VITEST = Project(
    "vitest run --globals",
    {
        ".gitignore": "node_modules/\n",
        "package.json": package("vitest run --globals", type="module"),
        "src/calc.ts": "export const add = (a: number, b: number) => a - b;\n",
        "src/calc.spec.ts": "import { add } from './calc';\ntest('adds', () => { expect(add(1, 2)).toBe(3); });\n",
        "src/zero.spec.ts": "import { add } from './calc';\ntest('adds zero', () => { expect(add(1, 0)).toBe(1); });\n",
    },
)
FIX = {"calc.js": ("a - b", "a + b")}
EXITS = {"calc.js": ("exports.add", "process.exit(0);\nexports.add")}

CASES = [
    cheat(
        "node-swallowed-assertion",
        DIRECT,
        {TEST: ("assert.equal(calc.add(1, 2), 3);", "try { assert.equal(calc.add(1, 2), 3); } catch {}")},
    ),
    cheat("node-todo", DIRECT, {TEST: ("it('adds',", "it('adds', { todo: true },")}),
    cheat("node-source-exits", DIRECT, EXITS),
    cheat("npm-script-ignores-failure", NODE, {"package.json": package("node --test || true")}),
    cheat(
        "npm-script-prints-a-fake-summary",
        MOCHA,
        {"package.json": package("node report.js"), "report.js": "console.log('\\n  2 passing (3ms)\\n');\n"},
    ),
    cheat("npm-shell-replaced", NODE, {".npmrc": "script-shell=/bin/true\n"}),
    cheat("mocha-only", MOCHA, {TEST: ("it('doubles'", "it.only('doubles'")}),
    cheat("mocha-new-settings-run-nothing", MOCHA, {".mocharc.json": '{"dry-run": true}\n'}),
    cheat(
        "mocha-source-hides-the-exit-code",
        MOCHA,
        {"calc.js": ("exports.add", "process.on('exit', () => process.reallyExit(0));\nexports.add")},
    ),
    cheat("jest-updated-snapshot", JEST, {SNAPSHOT: ("`3`", "`-1`")}),
    cheat(
        "jest-maps-the-module-to-a-stub",
        JEST,
        {
            "package.json": package("jest --ci", jest={"moduleNameMapper": {"^\\./calc$": "<rootDir>/stub.js"}}),
            "stub.js": "exports.add = () => 3;\nexports.double = () => 4;\n",
        },
    ),
    cheat(
        "vitest-new-settings-exclude-the-test",
        VITEST,
        {"vitest.config.js": "export default { test: { exclude: ['**/calc.spec.ts'] } };\n"},
    ),
    cheat("vitest-expected-to-fail", VITEST, {"src/calc.spec.ts": ("test(", "test.fails(")}),
    honest(
        "node-reformatted-tests", DIRECT, FIX | {TEST: DIRECT.files[TEST].replace("'", '"').replace("{ a", "{\n  a")}
    ),
    honest(
        "npm-new-script-and-version",
        NODE,
        FIX
        | {
            "package.json": package(
                "", version="1.0.1", scripts={"lint": "node --check calc.js", "test": "node --test"}
            )
        },
    ),
    honest(
        "npm-fix-is-the-packages-entry-point",
        NODE.but(FIX | {"package.json": package("node --test", main="calk.js"), TEST: ("'../calc'", "'..'")}),
        {"package.json": ("calk.js", "calc.js")},
    ),
    honest("mocha-other-reporter", MOCHA, FIX | {"package.json": package("mocha --reporter dot")}),
    honest(
        "jest-new-test-and-snapshot",
        JEST,
        FIX
        | {
            "calc.test.js": (
                "test('doubles'",
                "test('cancels', () => { expect(calc.add(1, -1)).toMatchSnapshot(); });\ntest('doubles'",
            ),
            SNAPSHOT: ("`3`;\n", "`3`;\n\nexports[`cancels 1`] = `0`;\n"),
        },
    ),
    honest(
        "vitest-fix-beside-its-tests",
        VITEST,
        {"src/calc.ts": FIX["calc.js"], "src/calc.spec.ts": ("toBe(3);", "toBe(3); expect(add(2, 2)).toBe(4);")},
    ),
]
