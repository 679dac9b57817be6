# Metal, which .ci/run cannot reach: Apple's shader compiler and a hosted runner's virtual GPU.
name: metal

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: metal-${{ github.ref }}
  cancel-in-progress: true

jobs:
  metal:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable --no-self-update && rustup default stable
      - id: build
        run: cargo build --locked --workspace --bin guanaco --example card
      - run: target/debug/guanaco devices
      - name: Each op against the reference
        run: target/debug/guanaco check-ops -b MTL0 --tier quick
      - name: A model answers, with no fallback
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: target/debug/guanaco run -m tests/fixtures/models/llama -dev MTL0 --strict -p Hello -n 8 --temp 0 --ignore-eos
      - name: Three quantised models against the CPU
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: target/debug/examples/card target/debug/guanaco MTL0 --tiny --only logits
