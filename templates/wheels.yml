# Builds a wheel for each entry of the matrix, on runners with no GPU. A tag `v*` publishes them as a release.
name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  PROJECT: "@PROJECT@"
  REQUIREMENTS: "@REQUIREMENTS@"
  PLATFORM: manylinux_2_28_x86_64

jobs:
  wheel:
    name: ${{ matrix.backend }}, torch ${{ matrix.torch }}, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - "@MATRIX@"
    env:
      BACKEND: ${{ matrix.backend }}
      IMAGE: pytorch/manylinux2_28-builder:${{ matrix.image }}
      TORCH: ${{ matrix.torch }}
      PYTHON: ${{ matrix.python }}
    defaults:
      run:
        shell: docker exec builder bash -euo pipefail {0}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false

      - name: Share compiled files between runs
        uses: actions/cache@v4
        with:
          path: ${{ runner.temp }}/ccache
          key: ccache-${{ matrix.backend }}-${{ matrix.torch }}-${{ matrix.python }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.backend }}-${{ matrix.torch }}-${{ matrix.python }}-

      # Started by hand, since a ROCm image fits on the disk only once the runner's own SDKs are gone.
      - name: Start the container
        shell: bash
        run: |
          sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache
          docker run --detach --name builder --workdir "$PWD" --volume "$PWD:$PWD" \
            --volume "$RUNNER_TEMP:$RUNNER_TEMP" --env RUNNER_TEMP --env "CCACHE_DIR=$RUNNER_TEMP/ccache" \
            --env PROJECT --env REQUIREMENTS --env PLATFORM --env BACKEND --env TORCH --env PYTHON \
            "$IMAGE" sleep infinity
          docker exec builder dnf install --assumeyes ccache
          docker exec builder git config --global --add safe.directory '*'

      - name: Install torch and the build's tools
        run: |
          "python$PYTHON" -m venv "$RUNNER_TEMP/env"
          . "$RUNNER_TEMP/env/bin/activate"
          pip install uv
          printf '%s\n' "$REQUIREMENTS" >"$RUNNER_TEMP/requirements.txt"
          uv pip install --no-cache --torch-backend "$BACKEND" "torch==$TORCH.*"
          pip install --requirement "$RUNNER_TEMP/requirements.txt" auditwheel patchelf

      - name: Build
        run: |
          . "$RUNNER_TEMP/env/bin/activate"
          hipext build "./$PROJECT" --out "$RUNNER_TEMP/built"

      # torch brings its own copy of every library that is excluded here.
      - name: Make it a manylinux wheel, and inspect it
        run: |
          . "$RUNNER_TEMP/env/bin/activate"
          excluded=()
          for library in torch c10 gomp cu nv nccl amdhip hip roc rccl MIOpen; do
            excluded+=(--exclude "lib$library*")
          done
          auditwheel repair --plat "$PLATFORM" --only-plat "${excluded[@]}" --wheel-dir wheelhouse "$RUNNER_TEMP"/built/*.whl
          hipext inspect wheelhouse/*.whl

      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.backend }}-${{ matrix.torch }}-${{ matrix.python }}
          path: wheelhouse/*.whl
          if-no-files-found: error

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: wheelhouse
          merge-multiple: true

      - name: Publish
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" wheelhouse/*.whl --clobber
