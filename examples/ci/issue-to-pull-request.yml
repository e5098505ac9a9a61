# Turns an issue with the label `pinfold` into a pull request. Only people with triage rights can add a label.
# Copy to .github/workflows/. For YOUR-ORG/pinfold@COMMIT, write where you keep Pinfold.
name: Issue to pull request

on:
  issues:
    types: [labeled]

permissions:
  contents: write
  issues: write
  pull-requests: write

jobs:
  fix:
    if: github.event.label.name == 'pinfold'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      NUMBER: ${{ github.event.issue.number }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Say who commits
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'

      - uses: YOUR-ORG/pinfold@COMMIT
        id: pinfold
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          prompt: |
            ${{ github.event.issue.title }}

            ${{ github.event.issue.body }}
          system-prompt: Commit your work in small steps, each with a clear message.
          check: python3 -m unittest
          protect: .github/
          labels: issue=${{ github.event.issue.number }}
          branch: pinfold/issue-${{ github.event.issue.number }}
          budget-usd: 5
          timeout: 20m

      - name: Open the pull request
        if: steps.pinfold.outputs.branch
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ steps.pinfold.outputs.branch }}
          RESULTS: ${{ steps.pinfold.outputs.results }}
          TITLE: ${{ github.event.issue.title }}
        run: |
          git -c credential.helper='!gh auth git-credential' push origin "$BRANCH"
          printf 'Closes #%s.\n\n' "$NUMBER" | cat - "$RESULTS/summary.md" |
            gh pr create --head "$BRANCH" --title="$TITLE" --body-file -

      - name: Say why there is none
        if: always() && steps.pinfold.outputs.results && !steps.pinfold.outputs.branch
        env:
          GH_TOKEN: ${{ github.token }}
          RESULTS: ${{ steps.pinfold.outputs.results }}
        run: gh issue comment --body-file "$RESULTS/summary.md" -- "$NUMBER"
