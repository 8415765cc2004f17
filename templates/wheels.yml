# Builds and imports a wheel for each entry of the matrix, on runners with no GPU. A tag `v*` publishes them.
# Written by `hipext ci`, from PyTorch's releases as of @CHECKED@.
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
  TORCH_INDEX: https://download.pytorch.org/whl
  UV_NO_CACHE: "1"
  UV_NO_CONFIG: "1"

defaults:
  run:
    shell: bash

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
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false

      - name: Share compiled files between runs
        uses: actions/cache@v5
        with:
          path: ${{ runner.temp }}/ccache
          key: ccache-${{ matrix.backend }}-${{ matrix.torch }}-${{ matrix.python }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.backend }}-${{ matrix.torch }}-${{ matrix.python }}-

      # A runner has as little as 14 GB free, so its own SDKs must go before the image is pulled.
      - name: Make room
        shell: bash
        run: sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache

      # The image's own repositories have ccache 3.7, which cannot cache HIP.
      - name: Get ccache
        shell: bash
        env:
          CONDA_OVERRIDE_GLIBC: "2.28"
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/tools" --override-channels --channel conda-forge ccache

      # Some images set LDFLAGS to a path of their own.
      - name: Start the container
        shell: bash
        run: |
          docker run --detach --name builder --workdir "$PWD" --volume "$PWD:$PWD" --volume "$RUNNER_TEMP:$RUNNER_TEMP" \
            --env RUNNER_TEMP --env PROJECT --env REQUIREMENTS --env PLATFORM --env TORCH_INDEX \
            --env BACKEND --env TORCH --env PYTHON --env UV_NO_CACHE --env UV_NO_CONFIG --env LDFLAGS= \
            --env "HIPEXT_LAUNCHER=$RUNNER_TEMP/tools/bin/ccache" --env "CCACHE_DIR=$RUNNER_TEMP/ccache" \
            --env CCACHE_MAXSIZE=1G --env "TMPDIR=$RUNNER_TEMP" "$IMAGE" sleep infinity
          docker exec builder git config --global --add safe.directory '*'

      - name: Make an environment
        run: |
          "/opt/python/cp${PYTHON/./}-cp${PYTHON/./}/bin/python" -m venv "$RUNNER_TEMP/env"

      # From ROCm 7.14, torch depends on gigabytes of kernels for every AMD GPU. The override leaves them out.
      - name: Install torch and the build's tools
        run: |
          . "$RUNNER_TEMP/env/bin/activate"
          cd "$RUNNER_TEMP"
          printf '%s\n' "$REQUIREMENTS" >requirements.txt
          if [[ $BACKEND == rocm* ]]; then echo "rocm[libraries]==${BACKEND#rocm}.*"; fi >overrides.txt
          pip install uv
          uv pip install --overrides overrides.txt --default-index "$TORCH_INDEX/$BACKEND" "torch==$TORCH.*"
          uv pip install --overrides overrides.txt --requirements requirements.txt auditwheel build patchelf

      # From ROCm 7.14, the images have no /opt/rocm, and that file says where ROCm is.
      - name: Build a manylinux wheel
        run: |
          # shellcheck source=/dev/null
          if [ -f /etc/rocm_env.sh ]; then . /etc/rocm_env.sh; fi
          . "$RUNNER_TEMP/env/bin/activate"
          hipext build "./$PROJECT" --out "$RUNNER_TEMP/built"
          hipext repair "$RUNNER_TEMP"/built/*.whl --plat "$PLATFORM" --out "$RUNNER_TEMP/dist"

      - name: Import the wheel
        run: |
          . "$RUNNER_TEMP/env/bin/activate"
          cd "$RUNNER_TEMP"
          uv pip install --overrides overrides.txt dist/*.whl
          hipext inspect --import dist/*.whl

      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.abi }}-${{ matrix.backend }}-${{ matrix.torch }}
          path: ${{ runner.temp }}/dist/*.whl
          if-no-files-found: error

      # Here, and not in a job of its own, since a setup.py may import torch.
      - name: Build the sdist
        if: strategy.job-index == 0
        run: |
          . "$RUNNER_TEMP/env/bin/activate"
          pyproject-build --sdist --no-isolation --skip-dependency-check --outdir "$RUNNER_TEMP/dist" "./$PROJECT"

      - uses: actions/upload-artifact@v7
        if: strategy.job-index == 0
        with:
          name: sdist
          path: ${{ runner.temp }}/dist/*.tar.gz
          if-no-files-found: error

  merge:
    name: merge ${{ matrix.abi }}
    needs: wheel
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        include:
          - "@MERGES@"
    env:
      BACKEND: ${{ matrix.backend }}
      TORCH: ${{ matrix.torch }}
    steps:
      - name: Make room
        if: matrix.backend != 'cpu'
        run: sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/local/lib/android /usr/local/.ghcup

      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - uses: actions/download-artifact@v8
        with:
          pattern: wheel-{abi3,${{ matrix.abi }}}-*
          path: builds
          merge-multiple: true

      - name: Install torch and hipext
        run: |
          python -m venv env
          . env/bin/activate
          printf '%s\n' "$REQUIREMENTS" >requirements.txt
          if [[ $BACKEND == rocm* ]]; then echo "rocm[libraries]==${BACKEND#rocm}.*"; fi >overrides.txt
          pip install uv
          uv pip install --overrides overrides.txt --default-index "$TORCH_INDEX/$BACKEND" "torch==$TORCH.*"
          uv pip install --overrides overrides.txt --requirements requirements.txt

      - name: Merge the wheels, and import the result
        run: |
          . env/bin/activate
          hipext merge builds/*.whl --out dist
          uv pip install --overrides overrides.txt dist/*.whl
          hipext inspect --import dist/*.whl

      - uses: actions/upload-artifact@v7
        with:
          name: merged-${{ matrix.abi }}
          path: dist/*.whl
          if-no-files-found: error

  github:
    if: github.ref_type == 'tag'
    needs: "@BUILT@"
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: "{sdist,wheel-*,merged-*}"
          path: dist
          merge-multiple: true

      # A second run adds what is missing. A released file is never replaced: users have its hash.
      - name: Publish a release
        run: |
          if released=$(gh release view "$GITHUB_REF_NAME" --json assets --jq '.assets[].name'); then
            for file in dist/*; do
              grep -qxF "${file#dist/}" <<<"$released" || gh release upload "$GITHUB_REF_NAME" "$file"
            done
          else
            gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
          fi

  # On PyPI, add a trusted publisher with this repository, wheels.yml and the environment pypi.
  pypi:
    if: github.ref_type == 'tag'
    needs: merge
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: "{sdist,merged-*}"
          path: dist
          merge-multiple: true

      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true

  # In the repository's settings, have Pages deploy from Actions, and let tags v* deploy to github-pages.
  pages:
    needs: github
    runs-on: ubuntu-24.04
    environment: github-pages
    concurrency: pages
    permissions:
      contents: read
      id-token: write
      pages: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install hipext
        run: |
          python -m venv env
          printf '%s\n' "$REQUIREMENTS" >requirements.txt
          env/bin/pip install --requirement requirements.txt

      # The files stay in their releases, and only the pages are published.
      - name: Write an index of every release
        run: |
          tags=$(gh api --paginate "repos/$GH_REPO/releases" \
            --jq '.[] | select((.draft | not) and any(.assets[]; .name | endswith(".whl"))) | .tag_name')
          while read -r tag; do
            gh release download "$tag" --dir "site/$tag" --pattern '*.whl' --pattern '*.tar.gz'
          done <<<"$tags"
          env/bin/hipext index site --base-url "$GITHUB_SERVER_URL/$GH_REPO/releases/download"
          find site -type f ! -name index.html -delete

      - uses: actions/upload-pages-artifact@v4
        with:
          path: site

      - uses: actions/deploy-pages@v4
