"""Takes code objects out of what holds them. Clang's "Offload Bundler" manual gives the formats."""

import hashlib
import io
import re
import struct
import zlib
from collections.abc import Iterator

from elftools.elf.elffile import ELFFile

from vllm_gfx.codeobject.errors import Unreadable, reading

ELF = b"\x7fELF"
PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = b"CCOB"
# By version: the compression method, the packed size with this header, the unpacked size, half of an MD5.
COMPRESSED_HEADERS = {2: struct.Struct("<6xHII8s"), 3: struct.Struct("<6xHQQ8s")}
ZLIB, ZSTD = 0, 1
MAGICS = (PLAIN, COMPRESSED, ELF)
LONGEST_MAGIC = max(map(len, MAGICS))
LARGEST_BUNDLE = 4 * 2**30
NOT_PADDING = re.compile(rb"[^\0]")


def images(data: bytes) -> Iterator[bytes]:
    """The ELF image of each code object in a file's content."""
    if data.startswith((PLAIN, COMPRESSED)):
        yield from bundles(data)
    elif data.startswith(ELF):
        with reading("the ELF file"):
            elf = ELFFile(io.BytesIO(data))
            if elf["e_machine"] == "EM_AMDGPU":
                yield data
            elif section := elf.get_section_by_name(".hip_fatbin"):
                if section["sh_type"] == "SHT_NOBITS":
                    raise Unreadable("its GPU code has been stripped out")
                yield from bundles(piece(data, section["sh_offset"], section["sh_size"]))
    else:
        raise Unreadable("it is not a code object, an offload bundle or a shared library")


def piece(data: bytes, start: int, size: int) -> bytes:
    if start + size > len(data):
        raise Unreadable("it is cut short: a part lies past the end of the file")
    return data[start : start + size]


def bundles(data: bytes) -> Iterator[bytes]:
    """A library has one bundle for each source file, with zeros between them."""
    end = 0
    while found := NOT_PADDING.search(data, end):
        with reading("an offload bundle"):
            if data.startswith(COMPRESSED, found.start()):
                unpacked, end = decompress(data, found.start())
                inside, _ = unbundle(unpacked, 0)
            else:
                inside, end = unbundle(data, found.start())
        yield from inside


def unbundle(data: bytes, start: int) -> tuple[list[bytes], int]:
    """A plain bundle's GPU entries, and where it ends."""
    if not data.startswith(PLAIN, start):
        raise Unreadable("it is damaged: an offload bundle has no header")
    (count,) = struct.unpack_from("<Q", data, start + len(PLAIN))
    position = end = start + len(PLAIN) + 8
    found = []
    for _ in range(count):
        offset, size, name_size = struct.unpack_from("<3Q", data, position)
        name = piece(data, position + 24, name_size)
        position += 24 + name_size
        end = max(end, position, start + offset + size)
        content = piece(data, start + offset, size)
        if b"-amdgcn-" in name:
            found.append(content)
    return found, end


def decompress(data: bytes, start: int) -> tuple[bytes, int]:
    """The plain bundle in a compressed one, and where that ends."""
    (version,) = struct.unpack_from("<H", data, start + len(COMPRESSED))
    if version not in COMPRESSED_HEADERS:
        raise Unreadable(f"it has a compressed bundle of version {version}; only 2 and 3 can be read")
    header = COMPRESSED_HEADERS[version]
    method, packed_size, size, checksum = header.unpack_from(data, start)
    if not 0 < size <= LARGEST_BUNDLE:
        raise Unreadable(
            f"a bundle claims to unpack to {size} bytes; the limit is {LARGEST_BUNDLE >> 30} GiB"
        )
    packed = piece(data, start, packed_size)[header.size :]
    if method == ZLIB:
        unpacked = zlib.decompressobj().decompress(packed, size)
    elif method == ZSTD:
        import zstandard

        unpacked = zstandard.ZstdDecompressor().stream_reader(packed).read(size)
    else:
        raise Unreadable(f"a bundle is compressed by method {method}, which is neither zlib nor zstd")
    if not hashlib.md5(unpacked, usedforsecurity=False).digest().startswith(checksum):
        raise Unreadable("it is damaged: a compressed bundle does not match its checksum")
    return unpacked, start + packed_size
