# Add to .gitlab-ci.yml. In the project's CI/CD variables, set ANTHROPIC_API_KEY (masked), and PINFOLD_REPOSITORY to the
# git address where you keep Pinfold. The runner must let a job make user namespaces, as a privileged one does.
pinfold:
  image: debian:12
  rules:
    - if: $CI_PIPELINE_SOURCE == "web"
  timeout: 30m
  variables:
    PROMPT:
      value: Fix the failing tests
      expand: false
  before_script:
    - apt-get update -qq && apt-get install -qq -y --no-install-recommends ca-certificates git
    - git clone --depth 1 -- "$PINFOLD_REPOSITORY" /opt/pinfold-source
    - /opt/pinfold-source/scripts/ci-install /opt/pinfold
    - ln -s /opt/pinfold/bin/pinfold /usr/local/bin/
  script:
    - >-
      printf '%s' "$PROMPT" | pinfold run - --backend bubblewrap
      --check 'python3 -m unittest' --protect 'test_*.py' --protect .gitlab-ci.yml
      --budget-usd 5 --timeout 20m --out pinfold-results
  artifacts:
    when: always
    paths:
      - pinfold-results/
