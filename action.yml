name: Pinfold
description: Run coding agents in a sandbox, and get a checked patch, its cost and a report.

inputs:
  prompt:
    description: What the agent should do. Give this or prompt-file.
  prompt-file:
    description: A file that holds the prompt.
  working-directory:
    description: The folder to work on. By default the workspace.
  include:
    description: Globs of ignored files to bring along, one a line.
  agent:
    description: claude-code (the default), codex or mock. Several, one a line, compete.
  model:
    description: By default the agent's own. For several agents, one AGENT=MODEL a line.
  system-prompt:
    description: Appended to the agent's own.
  output-schema:
    description: A JSON Schema file that the agent's answer must meet.
  labels:
    description: Labels for the job and its sessions, one NAME=VALUE a line.
  resume:
    description: The `job` of an earlier step on this runner, to follow up and check as before.
  keep-alive:
    description: If true, the session stays live for later steps.
  setup:
    description: A shell command to run in the sandbox first. What it changes is not in the patch.
  allow-hosts:
    description: Hosts that the sandbox may reach, one a line.
  check:
    description: A shell command that must pass with the patch, on a clean copy.
  protect:
    description: Globs of files that the patch must leave alone, one a line.
  may-change:
    description: Globs of tests and their launchers that the task is meant to change, one a line.
  retries:
    description: How often a failed check goes back to the agent.
  attempts:
    description: How many attempts run side by side.
  first:
    description: If true, the first attempt to pass stops the others.
  budget-usd:
    description: A cap on the cost of all attempts together, or none. By default 20.
  timeout:
    description: A time limit, such as 90s or 10m.
  policy:
    description: A JSON or TOML file of rules for tool calls.
  apply:
    description: If true, a patch that passes is applied to the folder.
  branch:
    description: A branch to commit the work to, if it passes.
  backend:
    description: bubblewrap or docker.
    default: bubblewrap
  image:
    description: The Docker image.
  script:
    description: A JSON file that says what the mock agent does.
  env:
    description: Variables for the sandbox, one NAME or NAME=VALUE a line.
  mounts:
    description: Paths of the runner to show read-only, one PATH or PATH:TARGET a line.
  host-tools:
    description: If false, the sandbox borrows none of the runner's toolchains.
  setup-allow-hosts:
    description: Hosts that only the set-up may reach, one a line.
  setup-secrets:
    description: Names of the step's variables that only the set-up gets, one a line.
  cache:
    description: If false, the set-up runs even if an earlier one's result is still good.
  mcp-config:
    description: A JSON file of MCP servers to start in the sandbox.
  trust-workspace:
    description: If true, the repository's own hooks, settings and MCP servers run.
  trust:
    description: The SHA-256 of the pinfold.toml that you approve, as `pinfold trust` prints it.
  project:
    description: If false, pinfold.toml is ignored.

outputs:
  verdict:
    description: fixed, passed, unverified, failed or protected. Empty if nothing was judged.
    value: ${{ steps.job.outputs.verdict }}
  cost:
    description: US dollars, for all attempts. Empty if a price is unknown.
    value: ${{ steps.job.outputs.cost }}
  patch:
    description: The path of the patch, whether or not it passed. Empty if no file changed.
    value: ${{ steps.job.outputs.patch }}
  results:
    description: The path of the folder with summary.md, report.html, result.json and the rest.
    value: ${{ steps.job.outputs.results }}
  branch:
    description: The branch that the work was committed to. Empty if there is none.
    value: ${{ steps.job.outputs.branch }}
  job:
    description: The job's id, for `resume` and for Pinfold's commands.
    value: ${{ steps.job.outputs.job }}
  answer:
    description: The path of a file with the agent's last words, or with its JSON under output-schema.
    value: ${{ steps.job.outputs.answer }}
  exit-code:
    description: Pinfold's exit code, which is also the step's.
    value: ${{ steps.job.outputs.exit-code }}

runs:
  using: composite
  steps:
    - name: Install Pinfold
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/ci-install" "$RUNNER_TEMP/pinfold"'

    # An input goes in through env alone. Within `run`, it would be read as shell code.
    - name: Run Pinfold
      id: job
      shell: bash
      run: exec "$RUNNER_TEMP/pinfold/bin/python" -I "$GITHUB_ACTION_PATH/scripts/action.py"
      env:
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_PROMPT_FILE: ${{ inputs.prompt-file }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_INCLUDE: ${{ inputs.include }}
        INPUT_AGENT: ${{ inputs.agent }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_SYSTEM_PROMPT: ${{ inputs.system-prompt }}
        INPUT_OUTPUT_SCHEMA: ${{ inputs.output-schema }}
        INPUT_LABELS: ${{ inputs.labels }}
        INPUT_RESUME: ${{ inputs.resume }}
        INPUT_KEEP_ALIVE: ${{ inputs.keep-alive }}
        INPUT_MAY_CHANGE: ${{ inputs.may-change }}
        INPUT_SETUP: ${{ inputs.setup }}
        INPUT_ALLOW_HOSTS: ${{ inputs.allow-hosts }}
        INPUT_CHECK: ${{ inputs.check }}
        INPUT_PROTECT: ${{ inputs.protect }}
        INPUT_RETRIES: ${{ inputs.retries }}
        INPUT_ATTEMPTS: ${{ inputs.attempts }}
        INPUT_FIRST: ${{ inputs.first }}
        INPUT_BUDGET_USD: ${{ inputs.budget-usd }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_APPLY: ${{ inputs.apply }}
        INPUT_BRANCH: ${{ inputs.branch }}
        INPUT_BACKEND: ${{ inputs.backend }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_SCRIPT: ${{ inputs.script }}
        INPUT_ENV: ${{ inputs.env }}
        INPUT_MOUNTS: ${{ inputs.mounts }}
        INPUT_HOST_TOOLS: ${{ inputs.host-tools }}
        INPUT_SETUP_ALLOW_HOSTS: ${{ inputs.setup-allow-hosts }}
        INPUT_SETUP_SECRETS: ${{ inputs.setup-secrets }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_MCP_CONFIG: ${{ inputs.mcp-config }}
        INPUT_TRUST_WORKSPACE: ${{ inputs.trust-workspace }}
        INPUT_TRUST: ${{ inputs.trust }}
        INPUT_PROJECT: ${{ inputs.project }}
