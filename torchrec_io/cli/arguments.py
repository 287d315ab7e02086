"""The command's arguments and help."""

from __future__ import annotations

import argparse
import json
from typing import Any

from .. import __version__

_EXAMPLES = {
    None: (
        "inspect 'train/*.tfrec'\nhead data-00000 -n 2\nverify train/ --images\n"
        "convert table.csv out/data-%05d --records-per-shard 100000"
    ),
    "inspect": "inspect 'train/*.tfrec'\ninspect train.rec --json",
    "head": "head train/ -n 3\nhead data-00000 -n 1000 | jq .label",
    "show": "show train/ -o grid.png\nshow train.rec -n 36 --label label",
    "index": "index 'train/*.tfrec'\nindex s3://bucket/train/ --beside\nindex train/ --dali indexes/",
    "verify": "verify train/\nverify train/ --images",
    "convert": (
        "convert pets/ out/pets-%05d.tfrec --records-per-shard 1000 --size 256 --shuffle\n"
        "convert images/ 'out/fold_{fold}_%d.tfrec' --labels labels.csv --folds 5 --shards-per-fold 5\n"
        "convert census.csv out/data-00000 --format chunked --compression snappy --missing '?'\n"
        "convert events.parquet out/train-%05d-of-%05d --records-per-shard 100000\n"
        "convert train.rec out/train-%05d.tfrec --records-per-shard 5000 --shuffle\n"
        "convert damaged.tfrec saved.tfrec --skip-damaged"
    ),
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.util import find_spec

        from .. import _native
        from .._native.diagnosis import jpeg_fix, why_missing

        records, pixels, jpeg = _native.records, _native.pixels, _native.jpeg
        libraries = {"isal": "ISA-L", "zlib_ng": "zlib-ng"}
        inflater = next((name for module, name in libraries.items() if find_spec(module)), "zlib")
        print(f"torchrec-io {__version__}")
        print("records:", f"C, with CRC32C by {records.CRC_CODE}" if records else f"Python: {why_missing('_records')}")
        print("JPEG:   ", jpeg.LIBRARY if jpeg else f"Pillow: {why_missing('_jpeg')}")
        if pixels and not jpeg:
            print("        ", jpeg_fix())
        print("recipes:", f"C, with {pixels.VECTOR_CODE} code" if pixels else f"torchvision: {why_missing('_pixels')}")
        print("inflate:", inflater)
        parser.exit()


def _count(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _classes(text: str) -> str | list[str]:
    return text if text.lower().endswith(".json") else text.split(",")


def _json_object(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError(
            'expected a JSON object, such as {"anon": true}'
        ) from None  # it may hold secrets


def _help(command: str | None, description: str) -> dict[str, Any]:
    examples = "\n".join(f"  torchrec-io {line}" for line in _EXAMPLES[command].splitlines())
    return {
        "description": description,
        "epilog": f"examples:\n{examples}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def _add_convert(command: argparse.ArgumentParser) -> None:
    command.add_argument("out", help="a file or URL, or a pattern such as data-%%05d or data-%%05d-of-%%05d")
    output = command.add_argument_group("output").add_argument
    output("--format", choices=["tfrecord", "mxnet", "chunked"], default="tfrecord")
    output("--compression", choices=["gzip", "zlib", "snappy"])
    output("--records-per-shard", type=_count, metavar="N")
    output("--bytes-per-shard", type=_count, metavar="N", help="before compression")
    output("--overwrite", action="store_true", help="replace existing shards, once the new ones are whole")
    records = command.add_argument_group("records and images").add_argument
    records("--shuffle", action="store_true", default=None)
    records("--seed", type=int)
    records("--skip-damaged", dest="on_error", action="store_const", const="skip", help="salvage the intact records")
    images = command.add_argument_group("images").add_argument
    images(
        "--size",
        type=lambda text: tuple(map(_count, text.split("x"))),
        metavar="N|HxW",
        help="resize the shorter side, or both",
    )
    images("--raw", action="store_true", default=None, help="store RGB pixels")
    images("--labels", metavar="CSV", help="a table of image names and labels, in place of class folders")
    images("--image-column", metavar="NAME")
    images("--label-column", metavar="NAME")
    images("--classes", type=_classes, metavar="JSON|A,B,...", help="in the labels' order; by default those beside OUT")
    images("--folds", type=_count, metavar="N", help="stratified; OUT needs {fold}")
    images("--shards-per-fold", type=_count, metavar="N")
    tables = command.add_argument_group("tables").add_argument
    tables("--names", type=lambda text: text.split(","), metavar="A,B,...", help="the columns of a file with no header")
    tables("--type", dest="types", action="append", metavar="NAME=TYPE", help="int, float, text or hex; repeatable")
    tables("--missing", action="append", metavar="TEXT", help="a cell that means no value; repeatable")
    tables("--delimiter", type=lambda text: text.replace("\\t", "\t"))
    tables("--decimal", choices=[".", ","], metavar="MARK")
    tables("--quotes", dest="quoted", action=argparse.BooleanOptionalAction, help="whether marks quote a CSV's values")
    tables("--encoding")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "torchrec-io", **_help(None, "Look inside, check and make TFRecord and RecordIO shards.")
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version, and which fast paths are active")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, description: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=description, **_help(name, description))
        command.add_argument("source", nargs="+", help="files, folders, patterns or URLs")
        command.add_argument("--index-dir", metavar="FOLDER", help="where indexes are kept")
        command.add_argument("--storage-options", type=_json_object, metavar="JSON", help="for URLs")
        return command

    inspect = add("inspect", "say what shards hold, and print features that read them").add_argument
    inspect("--json", action="store_true")
    inspect("--all", action="store_true", help="look at every record, not a sample")
    head = add("head", "print the first records as JSON lines").add_argument
    head("-n", "--count", type=_count, default=10)
    head("--full", action="store_true", help="give long lists whole on a terminal too, and binary values as base64")
    show = add("show", "save the first images as a labelled grid").add_argument
    show("-o", "--output", default="grid.png", metavar="PNG")
    show("-n", "--count", type=_count, default=16)
    show("--image", metavar="FEATURE")
    show("--label", metavar="FEATURE")
    show("--box-order", choices=["xyxy", "yxyx", "xywh", "cxcywh"])
    show("--overwrite", action="store_true", help="replace an existing file")
    index = add("index", "build indexes ahead of training").add_argument
    index("--beside", action="store_true", help="also put each index next to its shard, for other machines")
    index("--dali", metavar="FOLDER", help="also write DALI's text indexes to a folder")
    verify = add("verify", "check every record; exit with 1 if any is damaged").add_argument
    verify("--images", action="store_true", help="also decode every image")
    _add_convert(add("convert", "make shards from images, tables, arrays or other shards"))
    return parser
