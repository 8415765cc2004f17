name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        image: ["debian:12", "debian:13"]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      # torch, the compilers and the tests' builds need more than the 14 GB that a runner is sure to have free.
      - name: Make room
        run: sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache

      # The copy belongs to the container's user, as git demands.
      - name: Lint and test
        env:
          IMAGE: ${{ matrix.image }}
        run: docker run --rm --init --env CI --volume "$PWD:/source:ro" "$IMAGE" sh -c 'cp -r /source /hipext && /hipext/.ci/run'
