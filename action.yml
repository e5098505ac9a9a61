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
  setup:
    description: A shell command to run in the sandbox first. What it changes is not in the patch.
  allow-hosts:
    description: Hosts that the sandbox may reach, one a line.
  check:
    description: A shell command that must pass with the patch, on a clean copy.
  protect:
    description: Globs of files that the patch must leave alone, one a line.
  retries:
    description: How often a failed check goes back to the agent.
  attempts:
    description: How many attempts run side by side.
  first:
    description: If true, the first attempt to pass stops the others.
  budget-usd:
    description: A cap on the cost of all attempts together.
  timeout:
    description: A time limit, such as 90s or 10m.
  policy:
    description: A JSON or TOML file of rules for tool calls.
  apply:
    description: If true, a patch that passes is applied to the folder.
  backend:
    description: bubblewrap or docker.
    default: bubblewrap
  image:
    description: The Docker image.
  script:
    description: A JSON file that says what the mock agent does.

outputs:
  verdict:
    description: fixed, passed, failed or protected. Empty if nothing was judged.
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
        INPUT_BACKEND: ${{ inputs.backend }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_SCRIPT: ${{ inputs.script }}
