"""Detection of a file's kind from its content, so that no file replaces one of another kind."""

import gzip
import os
import re
import zlib
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from nbspec.errors import ErrorCode, NbspecError, SpecError

_MAX_INSPECTED_BYTES = 1 << 24


class FileKind(Enum):
    """The description of a kind of file, its usual extensions, and a pattern for the start of its content."""

    HTML = "an HTML page", ".html .htm", rb"(?i)<!doctype html|<html"
    PMML = "a PMML model", ".pmml", rb"(<\?xml[^>]*>\s*)?<PMML"
    ONNX = "an ONNX model", ".onnx", rb"\x08.\x12\x06nbspec"
    SQL = "a SQL query", ".sql", rb"-- .*nbspec"
    C = "C source", ".h .c", rb"/\* .*nbspec"
    JAVASCRIPT = "JavaScript", ".js .mjs .ts .mts", rb"// .*nbspec|/\*\* "
    VERTICAPY = "a VerticaPy model", "", rb'\{\s*"attributes"'
    SPEC = "a spec", ".yaml .yml .json", rb"""(?sm)(\{(.*?[\s,])?|(.*?\n *)?)["']?nbspec["']? *:\s*\d"""
    SCORES = (
        "scores",
        ".csv .tsv .tab .jsonl .ndjson .json .parquet .pq",
        rb'(.*[,\t] ?|\{)?"?prediction("?[,\t]|": )(.*?\bp_.*?\bp_|.*?\bclass_1\b.*?\bprobability_1)',
    )

    def __init__(self, description: str, extensions: str, pattern: bytes) -> None:
        self.description, self.extensions, self.pattern = description, tuple(extensions.split()), pattern


def validate_kind(output: str, kind: FileKind) -> None:
    """Raise NbspecError if `output` is a non-empty file of another kind than `kind`."""
    if not os.path.isfile(output) or not (content := _read_start(output)):
        return
    existing_kind = _detect_kind(content)
    has_matching_extension = output.lower().removesuffix(".gz").endswith(kind.extensions)
    if (
        existing_kind is FileKind.SPEC
        and not has_matching_extension
        and not _parse_spec(Path(output).read_bytes())
    ):
        existing_kind = None  # a document that quotes a spec
    if existing_kind is None and has_matching_extension:
        # Tables and YAML share their extensions with users' data; anything else is named for its kind.
        is_structured = re.search(rb"[\0,;:|\t\r\n]", content)
        existing_kind = None if kind in (FileKind.SPEC, FileKind.SCORES) and is_structured else kind
    if existing_kind is not kind:
        description = existing_kind.description if existing_kind else "a file of another kind"
        raise _build_error(output, f"this is {description}, so it is not replaced with {kind.description}")


def validate_replacement(output: str, content: bytes) -> None:
    """Like `validate_kind`, for the kind of `content`. A spec replaces only a version of the same model."""
    if kind := _detect_kind(content):
        validate_kind(output, kind)
    existing_content = _read_start(output)
    if kind is None and existing_content and existing_content.splitlines()[0] != content.splitlines()[0]:
        raise _build_error(output, "this is a file of another kind, so it is not replaced")
    if kind is FileKind.SPEC and _detect_kind(existing_content) and not _is_same_model(output, content):
        raise _build_error(
            output, "this is another model's spec, or another form of it, so it is not replaced"
        )


def _read_start(path: str) -> bytes:
    """Return the first bytes of `path`, decompressed and stripped; of a Parquet file, its column names."""
    with open(path, "rb") as stream:
        content = stream.read(4096)
        if content.startswith(b"PAR1"):
            import pyarrow.parquet as pq

            with suppress(ValueError, OSError):
                return ",".join(pq.read_schema(stream).names).encode() + b","
        stream.seek(0)
        with suppress(OSError, EOFError, zlib.error):
            reader = gzip.GzipFile(fileobj=stream) if content.startswith(b"\x1f\x8b") else stream
            is_table = path.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".jsonl"))
            content = reader.read(1 << 20 if is_table else _MAX_INSPECTED_BYTES)
    return content.removeprefix(b"\xef\xbb\xbf").strip()


def _detect_kind(content: bytes) -> FileKind | None:
    kinds = (kind for kind in FileKind if kind is not FileKind.SPEC or b"nbspec" in content)
    return next((kind for kind in kinds if re.match(kind.pattern, content)), None)


def _is_same_model(path: str, content: bytes) -> bool:
    """Return whether two specs share a name, a target and most features, and are both frozen or not."""
    old, new = _parse_spec(Path(path).read_bytes()), _parse_spec(content)
    old_names, new_names = set(old.get("features", ())), set(new["features"])
    return (
        all(old.get(key) == new.get(key) for key in ("name", "target"))
        and all((key in old) == (key in new) for key in ("fitted", "prior"))
        and 2 * len(old_names & new_names) > max(len(old_names), len(new_names))
    )


def _parse_spec(content: bytes) -> dict[str, Any]:
    """Return the unvalidated settings of a spec, or an empty mapping if `content` is not one."""
    from nbspec.document.document import parse_document

    with suppress(SpecError):
        value = parse_document(content)[1].value
        if isinstance(value, dict) and isinstance(value.get("features"), dict):
            return value
    return {}


def _build_error(output: str, cause: str) -> NbspecError:
    hint = "choose another output, or delete it first"
    return NbspecError(f"{output}: {cause}", code=ErrorCode.WRITE_FAILED, hint=hint)
