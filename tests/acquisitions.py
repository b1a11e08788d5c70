"""Data sets laid out as Micro-Manager, Bio-Formats and OME-Zarr's writers lay theirs out."""

import json
import struct

import numpy as np
import tifffile
import zarr

OME = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">{}</OME>'


def _pages(images, records, start):
    """The bytes of TIFF pages that begin at `start`, and where each one's header, pixels and record lie."""
    data, places = b"", []
    for number, (image, record) in enumerate(zip(images, records, strict=True)):
        header, text, samples = start + len(data), json.dumps(record).encode().ljust(400), 3 if image.ndim == 3 else 1
        pixels = header + 2 + 10 * 12 + 4
        after = pixels + image.nbytes
        values = {256: image.shape[1], 257: len(image), 258: 8 * image.itemsize, 259: 1, 262: 2 if samples > 1 else 1}
        values |= {273: pixels, 277: samples, 278: len(image), 279: image.nbytes}
        data += struct.pack("<H", 10) + b"".join(
            struct.pack("<HHII", tag, 4, 1, value) for tag, value in values.items()
        )
        data += struct.pack("<HHIII", 51123, 2, len(text), after, (after + len(text)) * (number + 1 < len(images)))
        data += image.tobytes() + text
        places.append((header, pixels, after, len(text)))
    return data, places


def write_mm_stack(path, planes, summary, spare=0):
    """`planes` are ((channel, slice, time, position), image, record). An unclosed file has `spare` index entries."""
    indices, images, records = zip(*planes, strict=True)
    text = json.dumps({"MicroManagerVersion": "2.0.3", **summary}).encode().ljust(400)
    start = 40 + len(text) + 8 + 20 * (len(planes) + spare)
    data, places = _pages(images, records, start)
    head = b"II" + struct.pack("<H9I", 42, start, 54773648, 40 + len(text), 0, 0, 0, 0, 2355492, len(text))
    index = b"".join(struct.pack("<5I", *where, place[0]) for where, place in zip(indices, places, strict=True))
    path.write_bytes(head + text + struct.pack("<II", 3453623, len(planes) + spare) + index + bytes(20 * spare) + data)


def write_ndtiff(folder, planes, per_file=50):
    """`planes` are (axes, image, record)."""
    folder.mkdir(exist_ok=True)
    index = b""
    for first in range(0, len(planes), per_file):
        axes, images, records = zip(*planes[first : first + per_file], strict=True)
        name = f"run_NDTiffStack{f'_{first // per_file}' * bool(first)}.tif".encode()
        data, places = _pages(images, records, 30)
        (folder / name.decode()).write_bytes(
            b"II" + struct.pack("<H6I", 42, 30, 483729, 3, 3, 2355492, 2) + b"{}" + data
        )
        for where, image, (_, pixels, record, size) in zip(axes, images, places, strict=True):
            key = json.dumps(where).encode()
            index += struct.pack("<I", len(key)) + key + struct.pack("<I", len(name)) + name
            index += struct.pack("<8I", pixels, image.shape[1], len(image), 1, 0, record, size, 0)
    (folder / "NDTiff.index").write_bytes(index)


def write_linked(folder, stacks, companion=False):
    """`stacks` are (positions, times, frames, rows, columns): a file for each position and time."""
    images, (_, times, frames, rows, columns) = "", stacks.shape
    for position in range(len(stacks)):
        runs = "".join(
            f'<TiffData FirstT="{time}" IFD="0" PlaneCount="{frames}">'
            f'<UUID FileName="part{99 - position}-{99 - time}.ome.tif">urn:uuid:{position}-{time}</UUID></TiffData>'
            for time in range(times)
        )
        images += (
            f'<Image Name="well {position}"><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="{columns}" '
            f'SizeY="{rows}" SizeZ="{frames}" SizeC="1" SizeT="{times}"><Channel/>{runs}</Pixels></Image>'
        )
    if companion:
        (folder / "run.companion.ome").write_text(OME.format("companion", images))
        images = '<BinaryOnly MetadataFile="run.companion.ome" UUID="urn:uuid:companion"/>'
    for position, time in np.ndindex(stacks.shape[:2]):
        path, xml = folder / f"part{99 - position}-{99 - time}.ome.tif", OME.format(f"{position}-{time}", images)
        tifffile.imwrite(path, stacks[position, time], description=xml, metadata=None, ome=False)


def write_ngff(group, stack, labels=(), scale=(1, 1, 1, 1, 1)):
    """`stack` is (t, c, z, y, x). The group's format decides between versions 0.4 and 0.5."""
    group.create_array("0", data=stack, chunks=(1, 1, 5, 8, 64))
    group.create_array("1", data=stack[..., ::2, ::2])
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    datasets = [{"path": path, "coordinateTransformations": [{"type": "scale", "scale": scale}]} for path in "01"]
    attributes = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    attributes["omero"] = {"channels": [{"label": label} for label in labels]}
    group.attrs.update(attributes if group.metadata.zarr_format == 2 else {"ome": attributes})


def write_plate(path, stacks):
    plate = zarr.create_group(path, zarr_format=2, attributes={"plate": {"wells": [{"path": "B/7"}]}})
    well = plate.create_group("B/7", attributes={"well": {"images": [{"path": str(n)} for n in range(len(stacks))]}})
    for number, stack in enumerate(stacks):
        write_ngff(well.create_group(str(number)), stack[:, None])
