# Copy to .github/workflows/pinfold.yml. For YOUR-ORG/pinfold@COMMIT, write where you keep Pinfold.
name: Pinfold

on:
  workflow_dispatch:
    inputs:
      prompt:
        description: What the agent should do
        default: Fix the failing tests
      pull-request:
        description: The number of a pull request to comment on, if any

permissions:
  contents: read
  pull-requests: write

jobs:
  fix:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: YOUR-ORG/pinfold@COMMIT
        id: pinfold
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        with:
          prompt: ${{ inputs.prompt }}
          agent: |
            claude-code
            codex
          check: python3 -m unittest
          protect: |
            test_*.py
            .github/
          budget-usd: 5
          timeout: 20m

      - name: Keep the patch and the report
        if: always() && steps.pinfold.outputs.results
        uses: actions/upload-artifact@v5
        with:
          name: pinfold
          path: ${{ steps.pinfold.outputs.results }}

      - name: Comment on the pull request
        if: always() && steps.pinfold.outputs.results && inputs.pull-request
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ inputs.pull-request }}
          RESULTS: ${{ steps.pinfold.outputs.results }}
        run: gh pr comment --body-file "$RESULTS/summary.md" -- "$NUMBER"
