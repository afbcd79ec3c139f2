"""`seal.py LIBRARY PACK` makes a pack of format 1 from a shared library, with none of our code."""

import struct
import sys
from pathlib import Path

library = Path(sys.argv[1]).read_bytes()
checksum = 0xCBF29CE484222325
for byte in library:
    checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
Path(sys.argv[2]).write_bytes(library + struct.pack("<QQ", checksum, 1) + b"halograd")
