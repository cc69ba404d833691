# Publishes the command, the stack and its images when a tag such as v1.0.0 is pushed.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  command:
    strategy:
      matrix:
        # The oldest Ubuntu, so that the command runs on any C library from 2.35.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup default 1.95.0
      - run: scripts/release command
        env:
          AWS_LC_SYS_PREBUILT_NASM: "1"
      - run: target/release/noderoll demo
      - uses: actions/upload-artifact@v4
        with:
          name: command-${{ matrix.runner }}
          path: target/dist/*.tar.gz

  stack:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the images, and keep their files for the stack's archive
        run: |
          mkdir -p target/dist
          for architecture in amd64 arm64; do
            build=(docker buildx build --platform "linux/$architecture" --provenance=false --sbom=false)
            "${build[@]}" --target runtime --output "type=local,dest=target/image/$architecture" .
            images=()
            for pair in nodeupdate:nodegroup status:status authmap:authmap nodeevents:nodeevents registrar:registrar; do
              images+=("dataplane/${pair#*:}:${GITHUB_REF_NAME#v}")
              "${build[@]}" --target "${pair%:*}" --load --tag "${images[-1]}" .
            done
            docker save "${images[@]}" | gzip > "target/dist/noderoll-${GITHUB_REF_NAME#v}-images-$architecture.tar.gz"
          done
      - run: scripts/release stack
      - uses: actions/upload-artifact@v4
        with:
          name: stack
          path: target/dist/*.tar.gz

  publish:
    needs: [command, stack]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the upgrade steps." -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
