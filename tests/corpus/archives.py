import struct
import zipfile
import zlib

from tests.support.pictures import encoded, picture


def write_legacy_zip(path, names, encoding, unicode_path=False):
    """A zip as Windows writes it, with names in a code page and no flag for UTF-8."""
    raws = {f"{seed:Q<{len(name.encode(encoding))}}": name for seed, name in enumerate(names)}
    with zipfile.ZipFile(path, "w") as archive:
        for seed, (stand_in, name) in enumerate(raws.items()):
            member = zipfile.ZipInfo(stand_in)
            if unicode_path:
                field = struct.pack("<BL", 1, zlib.crc32(name.encode(encoding))) + name.encode()
                member.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(member, encoded(picture(seed)))
    data = path.read_bytes()
    for stand_in, name in raws.items():
        data = data.replace(stand_in.encode(), name.encode(encoding))
    path.write_bytes(data)
    return path
