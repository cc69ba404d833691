# Plans on the pull request, and rolls on the merge: staging first, and production only if that worked.
#
# Copy it to .github/workflows. The file nodes/CLUSTER holds that cluster's target on one line, such as
#   --nodegroup general:7 --asg workers:12
# docs/terraform.md has the variables, the roles and their trust policies.
name: Nodes

on:
  pull_request:
    paths: ["nodes/**"]
  push:
    branches: [main]
    paths: ["nodes/**"]

permissions:
  contents: read
  id-token: write

# A rollout is never cancelled by the next merge.
concurrency:
  group: nodes-${{ github.ref }}
  cancel-in-progress: false

jobs:
  plan:
    if: github.event_name == 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        cluster: [staging, production]
    runs-on: ubuntu-24.04
    env:
      CLUSTER: ${{ matrix.cluster }}
    steps:
      - &checkout
        uses: actions/checkout@v5
        with:
          persist-credentials: false
      - &install
        name: Install noderoll
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ vars.NODEROLL_REPOSITORY }}
          TAG: ${{ vars.NODEROLL_TAG }}
        working-directory: ${{ runner.temp }}
        run: |
          gh release download "$TAG" --pattern SHA256SUMS --pattern '*-x86_64-unknown-linux-gnu.tar.gz'
          sha256sum --check --ignore-missing SHA256SUMS
          mkdir noderoll
          tar -xzf noderoll-*.tar.gz --strip-components 1 -C noderoll
          echo "$PWD/noderoll" >> "$GITHUB_PATH"
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.PLAN_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - name: Plan
        run: |
          read -ra target <<< "$(tr -d '\r' < "nodes/$CLUSTER")"
          noderoll plan --cluster "$CLUSTER" "${target[@]}"

  staging:
    if: github.event_name == 'push'
    environment: staging
    runs-on: ubuntu-24.04
    env:
      CLUSTER: staging
    steps: &roll
      - *checkout
      - *install
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.RUN_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          # As long as a job can run. The role's MaxSessionDuration must allow it.
          role-duration-seconds: 21600
      - name: Roll
        id: roll
        run: |
          read -ra target <<< "$(tr -d '\r' < "nodes/$CLUSTER")"
          exec noderoll run --yes --cluster "$CLUSTER" "${target[@]}"
      - name: Put the settings back
        if: cancelled() && steps.roll.outcome == 'cancelled'
        run: noderoll abort --cluster "$CLUSTER"

  production:
    needs: staging
    environment: production
    runs-on: ubuntu-24.04
    env:
      CLUSTER: production
    steps: *roll
