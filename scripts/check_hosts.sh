#!/usr/bin/env bash
# Installs the last commit into new environments outside the checkout, and trains and translates in each.
# docs/install.md has the results.
#
#   scripts/check_hosts.sh [CASE...]
#
# A case is one of these. With none, all of CASES run.
#   pip-PYTHON, uv-PYTHON   the README's install lines, from each of SOURCES
#   pipeline                Python 3.10 and fairseq with its own pins: a copy of the folder, then the wheel
#   conda                   conda-forge's fairseq
#
# It needs git, a C++ compiler, micromamba, and python3.10 to python3.15 on the PATH. Each environment takes up to 7 GB.
set -euo pipefail

CASES=(pip-3.15 uv-3.10 uv-3.11 uv-3.12 uv-3.13 uv-3.14 uv-3.15 pipeline conda)
SOURCES=${SOURCES:-wheel sdist git}
TORCH=${TORCH:-torch} # such as torch==2.16.0; by default the newest that the installer finds

repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
logs=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH VIRTUAL_ENV

PLUGIN=(--user-dir fairseq_ext --task ext_translation)
MODEL=(--arch transformer --{en,de}coder-{layers=1,embed-dim=16,ffn-embed-dim=16,attention-heads=2})
TRAINING=(--cpu --optimizer adam --lr 0.01 --batch-size 8 --max-update 4 --disable-validation --no-epoch-checkpoints)
LINES_IN_TEXT=32

build() {
  git clone --quiet "$repository" "$work/clone"
  python3 -m venv "$work/tools"
  "$work/tools/bin/pip" install --quiet uv
  "$work/tools/bin/uv" build --quiet --out-dir "$work/dist" "$work/clone" # the wheel is built from the sdist
}

# Runs a command, and names it for the summary if it fails.
step() {
  echo "$1" >"$work/step"
  echo "--- $1"
  "${@:2}"
}

requirement() {
  case $1 in
    wheel) echo "fairseq-ext[$2] @ file://$(echo "$work"/dist/*.whl)" ;;
    sdist) echo "fairseq-ext[$2] @ file://$(echo "$work"/dist/*.tar.gz)" ;;
    git) echo "fairseq-ext[$2] @ git+file://$work/clone" ;;
  esac
}

versions() {
  python - >"$work/versions" <<'END'
import platform
from importlib.metadata import distributions

found = {each.name: each.version for each in distributions()}
names = ("fairseq", "torch", "hydra-core", "numpy", "transformers", "pip")
print(f"Python {platform.python_version()}", *(f"{name} {found[name]}" for name in names if name in found), sep=", ")
END
}

make_data() {
  for ((n = 0; n < LINES_IN_TEXT; n++)); do
    echo "a$((n % 5)) a$((n % 7))" >>text.en
    echo "b$((n % 5)) b$((n % 7))" >>text.de
  done
  fairseq-preprocess -s en -t de --{train,valid,test}pref=text --joined-dictionary --destdir data
}

train() {
  rm -rf model
  fairseq-train data "${PLUGIN[@]}" "${MODEL[@]}" "${TRAINING[@]}" --num-workers 1 --save-dir model
  test -s model/checkpoint_last.pt
}

generate() {
  rm -rf store
  fairseq-generate data "${PLUGIN[@]}" --cpu --path model/checkpoint_last.pt --source-contrast 0.3 --max-len-b 4 \
    --save-soft-targets store >generated
  test "$(grep -c '^D-' generated)" = $LINES_IN_TEXT
}

translate() {
  fairseq-ext translate --path model/checkpoint_last.pt --max-len-b 4 -i text.en -o translated
  test "$(wc -l <translated)" = $LINES_IN_TEXT
}

hydra_train() {
  cat >run.yaml <<END
# @package _global_
common: {user_dir: ${PLUGIN[1]}, cpu: true}
task: {_name: ext_translation, data: $PWD/data}
model: { # under Hydra 1.0, fairseq's architectures get no defaults
  _name: lstm, criterion: cross_entropy, decoder_attention: "1", encoder_bidirectional: false, base_layers: 0,
  $(printf '%s: 16, ' {en,de}coder_{embed_dim,hidden_size} decoder_out_embed_dim)
  $(printf '%s: 1, ' {en,de}coder_layers) $(printf '%s: 0.0, ' {en,de}coder_dropout_{in,out})
  }
optimizer: {_name: adam}
criterion: {_name: cross_entropy}
lr_scheduler: {_name: fixed}
dataset: {batch_size: 8, disable_validation: true}
optimization: {max_update: 1}
checkpoint: {save_dir: $PWD/by-hydra}
END
  fairseq-hydra-train --config-dir "$PWD" --config-name run
  test -s by-hydra/checkpoint_last.pt
}

# fairseq spawns a worker for each GPU, so it is told of two. Their data loaders are then spawned as well.
spawned_train() {
  python -c 'import torch; from fairseq_cli import train; torch.cuda.device_count = lambda: 2; train.cli_main()' \
    data "${PLUGIN[@]}" "${MODEL[@]}" "${TRAINING[@]}" --max-update 1 --criterion topk_distillation \
    --soft-targets store --num-workers 1 --distributed-world-size 2 --distributed-backend gloo \
    --distributed-init-method "file://$PWD/rendezvous" --ddp-backend legacy_ddp --save-dir spawned
  test -s spawned/checkpoint_last.pt
}

stock_commands() {
  step "fairseq-train" train
  step "fairseq-generate" generate
}

workers() {
  step "fairseq-hydra-train" hydra_train
  step "spawned workers and their data loaders" spawned_train
}

# Without fairseq, the message must be one line that ends in a command that works.
install_fairseq_as_told() {
  python -c 'import argparse, torch; torch.save({"args": argparse.Namespace(), "model": {}}, "model.pt")'
  if fairseq-ext translate --path model.pt </dev/null 2>told; then return 1; fi
  cat told
  test "$(wc -l <told)" = 1
  grep 'pip install .*--no-deps fairseq==0.12.2$' told
  bash -c "$(sed 's/.*Install it with: //' told)"
}

official() {
  local installer=$1 install uninstall source first=1
  if [[ $installer == uv ]]; then
    step "uv venv" uv venv --python "$(command -v "python$2")" "$work/env"
    install=(uv pip install) uninstall=(uv pip uninstall)
  else
    step "venv" "python$2" -m venv "$work/env"
    step "current pip" python -m pip install --upgrade pip
    install=(python -m pip install --no-compile) uninstall=(python -m pip uninstall --yes)
  fi
  export VIRTUAL_ENV=$work/env
  for source in $SOURCES; do
    step "install from the $source" "${install[@]}" "$(requirement "$source" hub,moses)" "$TORCH"
    if ((first)); then
      step "install fairseq" install_fairseq_as_told
      versions
      step "fairseq-preprocess" make_data
    fi
    stock_commands
    step "fairseq-ext translate" translate
    if ((first)); then workers; fi
    step "uninstall" "${uninstall[@]}" fairseq-ext
    step "the hook is gone" python -c 'import sys; assert "fairseq_ext_startup" not in sys.modules'
    first=0
  done
}

stock_losses() {
  fairseq-train data "${MODEL[@]}" "${TRAINING[@]}" --no-save --log-format json --log-interval 1 |
    grep -o '"loss": "[^"]*"'
}

# Into an environment that has fairseq: it may only add packages, and stock training must not change.
add_wheel() {
  python -m pip list --format freeze | sort >packages.before
  step "stock fairseq-train" stock_losses >losses.before
  step "install the wheel" python -m pip install --no-compile "$(requirement wheel moses)"
  python -m pip list --format freeze | sort >packages.after
  step "no package changed: $(comm -23 packages.{before,after} | xargs)" test -z "$(comm -23 packages.{before,after})"
  step "stock fairseq-train" stock_losses >losses.after
  step "stock training is unchanged" diff losses.{before,after}
  stock_commands
  step "fairseq-ext translate" translate
}

pipeline() {
  step "venv" python3.10 -m venv "$work/env"
  step "old pip" python -m pip install 'pip<24.1'
  step "fairseq with its pins" python -m pip install --no-compile fairseq==0.12.2 "$TORCH"
  versions
  step "fairseq-preprocess" make_data
  cp -r "$work/clone/fairseq_ext" "$work/run"
  PLUGIN[1]=$work/run/fairseq_ext
  mkdir elsewhere && mv data text.* elsewhere && cd elsewhere # so that Python cannot find the copy by itself
  stock_commands
  workers
  PLUGIN[1]=fairseq_ext
  add_wheel
}

conda() {
  step "micromamba" micromamba create --yes --prefix "$work/env" --override-channels --channel conda-forge \
    fairseq=0.12.3 'pytorch=*=cpu*' pip
  versions
  step "fairseq-preprocess" make_data
  add_wheel
  workers
}

build
(($#)) || set -- "${CASES[@]}"
failed=0
for case in "$@"; do
  rm -rf "$work"/{env,run} && mkdir "$work/run" && : >"$work/versions"
  set +e # a subshell that is tested by `if` would not stop at its first failure
  (
    set -e
    cd "$work/run"
    export PATH=$work/env/bin:$PATH:$work/tools/bin
    case $case in
      pip-* | uv-*) official "${case%-*}" "${case#*-}" ;;
      pipeline | conda) "$case" ;;
      *) step "no such case" false ;;
    esac
  ) >"$logs/$case.log" 2>&1
  status=$?
  set -e
  if ((status)); then
    failed=1
    echo "$case FAILED at '$(cat "$work/step")', see $logs/$case.log. $(cat "$work/versions")"
  else
    echo "$case passed. $(cat "$work/versions")"
  fi
done
((failed)) || rm -r "$logs"
exit $failed
