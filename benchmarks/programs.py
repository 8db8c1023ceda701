"""What a user would write around each library. It prints the seconds of decoding and the output, as JSON.

Each imports its own library alone, so that start-up and memory are its own.
"""

import atexit
import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib import request

PROMPTS, LONGEST_ANSWER = "prompts.json", 60  # a language model's peers get our prompts, already as tokens

Translate = Callable[[list[str]], list[str]]


def python(paths: list[str], pair: list[str], flags: list[str], alone: bool, **_) -> Translate:
    from fairseq_ext import Translator

    translator = Translator.from_flags([f"--path={':'.join(paths)}", "-s", pair[0], "-t", pair[1], *flags])
    return (lambda lines: list(map(translator.translate, lines))) if alone else translator.translate


def ctranslate2(
    model: str, folder: str, paths: list[str], pieces: str | None, length: int | None, beam: int, setting: dict, **_
) -> Translate:
    import ctranslate2
    import sentencepiece

    batch = setting.pop("batch")
    if Path(folder, PROMPTS).exists():
        return _prompt_ctranslate2(ctranslate2.Generator(model, **setting), folder, batch)
    translator = ctranslate2.Translator(model, device="auto", **setting)
    options = {"beam_size": beam, "max_batch_size": batch, "max_decoding_length": 200}
    if length:
        encode, decode, tag = str.split, " ".join, None
        options.update(min_decoding_length=length + 1, max_decoding_length=length + 1)  # ours score the end too
    else:
        if not pieces:
            from huggingface_hub import hf_hub_download
        file = pieces or hf_hub_download(paths[0], "spiece.model", local_files_only=True)
        subwords = sentencepiece.SentencePieceProcessor(model_file=file)
        decode, tag = subwords.decode_pieces, pieces and "__de__"

        def encode(line: str) -> list[str]:
            if pieces:
                return ["__en__", *subwords.encode(line, out_type=str)]
            return [*subwords.encode(f"translate English to German: {line}", out_type=str), "</s>"]

    def translate(lines: list[str]) -> list[str]:
        results = translator.translate_batch(list(map(encode, lines)), tag and [[tag]] * len(lines), **options)
        return [decode(result.hypotheses[0][bool(tag) :]) for result in results]

    return (lambda lines: [translate([line])[0] for line in lines]) if batch == 1 else translate


def _prompt_ctranslate2(generator, folder: str, batch: int) -> Translate:
    from tokenizers import Tokenizer

    prompts = json.loads(Path(folder, PROMPTS).read_text())
    tokenizer = Tokenizer.from_file(prompts["tokenizer"])
    shared, *rests = ([*map(tokenizer.id_to_token, ids)] for ids in (prompts["shared"], *prompts["rests"]))
    options = {"static_prompt": shared, "include_prompt_in_result": False, "end_token": prompts["ends"]}

    def translate(_: list[str]) -> list[str]:
        results = generator.generate_batch(rests, max_batch_size=batch, max_length=LONGEST_ANSWER, **options)
        return [tokenizer.decode(result.sequences_ids[0]).strip() for result in results]

    return translate


def llama_cpp(model: str, folder: str, setting: dict, **_) -> Translate:
    """Its server, which batches the requests and keeps each slot's prompt."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -np {setting['slots']} -c {512 * setting['slots']} -t {setting['threads']}"
    server = subprocess.Popen(["llama-server", "-m", model, *flags.split(), "--cache-ram", "0"], stdout=sys.stderr)
    atexit.register(server.kill)
    prompts, local = json.loads(Path(folder, PROMPTS).read_text()), request.build_opener(request.ProxyHandler({}))

    def ask(rest: list[int]) -> str:
        body = {"prompt": prompts["shared"] + rest, "n_predict": LONGEST_ANSWER, "top_k": 1, "stop": ["\n"]}
        with local.open(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()) as answer:
            return json.load(answer)["content"].strip()

    while server.poll() is None:
        with contextlib.suppress(OSError), local.open(f"http://127.0.0.1:{port}/health"):
            break
        time.sleep(0.02)
    return lambda _: list(ThreadPoolExecutor(setting["slots"]).map(ask, prompts["rests"]))


def transformers(paths: list[str], folder: str, flags: list[str], **_) -> Translate:
    from hub_reference import T5, ChatReference, T5Reference

    if paths[0] != T5:
        chat = ChatReference([line.split("\t") for line in Path(folder, "examples.tsv").read_text().splitlines()])
        return lambda lines: chat.translate(lines, 50)
    t5 = T5Reference()
    if "--source-contrast" in flags:
        return lambda lines: [t5.translate_with_contrast(x, lines[n - 1], 0.7, 0.1, 5) for n, x in enumerate(lines)]
    return lambda lines: t5.translate(lines, beam=5)


def main() -> None:
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    translate = globals()[name](**arguments)
    lines = Path(arguments["folder"], "source.txt").read_text("utf-8").splitlines()
    start = time.perf_counter()
    output = translate(lines)
    print(json.dumps({"seconds": time.perf_counter() - start, "output": output}))


if __name__ == "__main__":
    main()
