# A gate for pull requests. Set the repository variable HANDRAIL_GIT_URL to Handrail's git URL.
# Each run on main keeps its results, and a pull request must be no worse than the latest of them that shipped.
name: Guardrails

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch: # for new results of main, once the kept ones have expired

permissions:
  actions: read
  contents: read
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "git+$HANDRAIL_GIT_URL"
        env:
          HANDRAIL_GIT_URL: ${{ vars.HANDRAIL_GIT_URL }}
      - name: Fetch main's results
        if: github.event_name == 'pull_request'
        run: |
          # A fork's branch may be called main too, so runs for pull requests do not count.
          run=$(gh run list --workflow guardrails.yml --branch main --status success --limit 100 \
            --json databaseId,event --jq 'map(select(.event != "pull_request"))[0].databaseId // empty')
          if [ -z "$run" ] || ! gh run download "$run" --name handrail --dir "$RUNNER_TEMP/main"; then
            echo "::error::There are no results of main to compare with. Run this workflow on main."
            exit 1
          fi
          echo "BASELINE=$RUNNER_TEMP/main/results.json" >> "$GITHUB_ENV"
        env:
          GH_TOKEN: ${{ github.token }}
      - run: handrail run . --ci --out out ${BASELINE:+--baseline "$BASELINE"}
      - run: handrail coverage . --ci
      - name: Show the report
        if: always() && hashFiles('out/report.md') != ''
        run: cat out/report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Post the change # A fork's token cannot comment.
        if: always() && hashFiles('out/report.md') != '' && github.event.pull_request.head.repo.full_name == github.repository
        run: gh pr comment "$NUMBER" --body-file out/report.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: handrail
          path: out
          overwrite: true
