"""A microscope's files are fused along Z, and the results still say what they are."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import sparsefuse as sf
from sparsefuse.fusion._options import Options
from sparsefuse.io._scratch import Scratch
from sparsefuse.workflows._batch import fuse_batch
from sparsefuse.workflows._sources import read_positions
from tests.files import contents, save_czi
from tests.images import focus_stack, photograph, psnr

# Two time points of three channels, each a picture of its own.
SHARP = np.array([np.roll(photograph()[:64, :80], 9 * at, 0) for at in range(6)], np.uint16) * 9
SHARP = SHARP.reshape(2, 3, 64, 80)
STACK = np.array([np.stack([focus_stack(x, 4) for x in time], axis=1) for time in SHARP])  # TZCYX
LUTS = [np.outer(x, range(256)).astype(np.uint8) for x in ([0, 0, 1], [0, 1, 0], [1, 0, 1])]
NAMES = ["DAPI", "GFP & co", "\N{GREEK SMALL LETTER ALPHA}-tubulin"]
RANGES = 0.0, 2000.0, 100.0, 900.0, 5.0, 2295.0
COLOURS = [0x0000FFFF, 0x00FF00FF, 0xFF00FFFF - 2**32]


def save_imagej(path, **options):
    fields = {"axes": "TZCYX", "unit": "um", "spacing": 0.5, "finterval": 2, "tunit": "min"}
    fields |= {"LUTs": LUTS, "Ranges": RANGES, "Labels": NAMES * 8, "mode": "color"}
    tifffile.imwrite(path, STACK, kind="imagej", resolution=(8, 4), metadata=fields, **options)


def save_ome(path, stacks=(STACK,), axes="TZCYX", **options):
    with tifffile.TiffWriter(path, kind="ome") as tiff:
        for at, stack in enumerate(stacks):
            fields = {
                "axes": axes,
                "Name": f"well {at}",
                **{f"PhysicalSize{x}": y for x, y in zip("XYZ", (0.125, 0.25, 500), strict=True)},
                "PhysicalSizeZUnit": "nm",
                "TimeIncrement": 120,
                "Channel": {"Name": NAMES, "Color": COLOURS, "EmissionWavelength": [461, 509, 670]},
                "Plane": {"PositionX": [70 * at] * 24},
            }
            pixels = np.transpose(stack, ["TZCYX".index(axis) for axis in axes])
            tiff.write(pixels, photometric="minisblack", metadata=fields, **options)


def ome_images(path):
    with tifffile.TiffFile(path) as tiff:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        return images if isinstance(images, list) else [images]


def assert_sharp(pixels, truth=SHARP):
    assert pixels.shape == truth.shape and pixels.dtype == truth.dtype
    assert psnr(pixels / 9, truth / 9) > 35


@pytest.fixture(params=[2**26, 0], ids=["in memory", "on disk"])
def memory(request, monkeypatch):
    monkeypatch.setattr("sparsefuse.io._scratch.KEPT_BYTES", request.param)


@pytest.mark.parametrize(
    "layout", [{}, {"truncate": True}, {"compression": "zlib"}, {"byteorder": ">"}]
)
def test_imagej_gives_imagej(cli, memory, layout):
    save_imagej("in.tif", **layout)
    cli("fuse", "in.tif", "-o", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert_sharp(tiff.asarray())
        fields = tiff.imagej_metadata
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == ("TCYX", (8, 4))
    assert (fields["unit"], fields["finterval"], fields["mode"]) == ("micron", 120, "color")
    assert (fields["Labels"], fields["Ranges"]) == (NAMES * 2, RANGES)
    assert_array_equal(fields["LUTs"], LUTS)


@pytest.mark.parametrize(
    ("axes", "layout"),
    [("TZCYX", {}), ("CTZYX", {"compression": "zlib"}), ("ZCTYX", {"tile": (32, 32)})],
)
def test_ome_gives_ome_with_every_position(cli, memory, axes, layout):
    save_ome("in.ome.tif", [STACK, STACK[..., ::-1, :64]], axes, **layout)
    cli("fuse", "in.ome.tif", "-o", "out.tif")
    for at, truth in enumerate([SHARP, SHARP[..., ::-1, :64]]):
        assert_sharp(tifffile.imread("out.tif", series=at), truth)
        image = ome_images("out.tif")[at]
        pixels = image["Pixels"]
        assert (image["Name"], pixels["Plane"][0]["PositionX"]) == (f"well {at}", 70 * at)
        keys = "SizeZ", "SizeT", "PhysicalSizeX", "PhysicalSizeY", "TimeIncrement"
        assert [pixels[key] for key in keys] == [1, 2, 0.125, 0.25, 120]
        channels = [(x["Name"], x["Color"], x["EmissionWavelength"]) for x in pixels["Channel"]]
        assert channels == list(zip(NAMES, COLOURS, [461, 509, 670], strict=True))


def test_a_name_makes_ome_of_imagej(cli):
    save_imagej("in.tif")
    cli("fuse", "in.tif", "-o", "out.ome.tif")
    pixels = ome_images("out.ome.tif")[0]["Pixels"]
    assert (pixels["PhysicalSizeY"], pixels["PhysicalSizeYUnit"]) == (0.25, "µm")
    assert [each["Color"] for each in pixels["Channel"]] == COLOURS


@pytest.mark.parametrize("save", [save_imagej, save_ome])
def test_each_slice_is_one_image_with_its_calibration(tmp_path, save):
    save(tmp_path / "in.tif")
    slices = sf.open_images(tmp_path / "in.tif")
    assert_array_equal(np.stack([each.to_array() for each in slices], axis=1), STACK)
    for each in slices:
        assert each.axes == "TCYX"
        assert each.metadata.calibration == ("µm", (0.125, 0.25), pytest.approx(0.5), 120)


@pytest.mark.parametrize("axes", ["YX", "TYX", "CYX", "TCYX"])
@pytest.mark.parametrize("save", [save_imagej, save_ome])
def test_other_values_keep_the_pixel_size_but_not_the_display(tmp_path, save, axes):
    save(tmp_path / "in.tif")
    depths = np.float32(SHARP[tuple(slice(None) if x in axes else 0 for x in "TC")] / 7)
    depths[..., 0, 0] = np.nan
    metadata = sf.open_images(tmp_path / "in.tif")[0].metadata
    sf.write_image(tmp_path / "depth.tif", sf.Image(depths, axes, metadata=metadata))
    with tifffile.TiffFile(tmp_path / "depth.tif") as tiff:
        assert_array_equal(tiff.asarray(), depths)
        assert (tiff.series[0].axes, tiff.series[0].mpp) == (axes, pytest.approx((0.125, 0.25)))
        assert not {"Ranges", "LUTs", "max"} & set(tiff.imagej_metadata or {})


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_one_channels_colours_do_not_replace_its_values(cli, dtype):
    stack, table = (STACK[0, :, 0] // 9).astype(dtype), LUTS[1] * np.uint16(256)
    fields = {"axes": "ZYX", "min": 3, "max": 200, "cf": 0, "c0": -32768, "c1": 1}
    tifffile.imwrite("in.tif", stack, kind="imagej", colormap=table, metadata=fields)
    cli("fuse", "in.tif", "-o", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert psnr(tiff.asarray(), SHARP[0, 0] / 9) > 35
        assert_array_equal(tiff.pages.first.colormap >> 8, LUTS[1])
        assert [tiff.imagej_metadata[x] for x in ("min", "max", "c0")] == [3, 200, -32768]


@pytest.mark.parametrize(("kind", "dtype"), [("imagej", "u1"), ("ome", "u2"), ("shaped", "f8")])
def test_colour_time_points(cli, kind, dtype):
    stack = np.moveaxis(STACK // 9, 2, -1).astype(dtype)
    tifffile.imwrite("in.tif", stack, kind=kind, photometric="rgb", metadata={"axes": "TZYXS"})
    cli("fuse", "in.tif", "-o", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.series[0].axes, tiff.series[0].dtype) == ("TYXS", dtype)
        assert psnr(np.moveaxis(tiff.asarray(), -1, 1), SHARP / 9) > 35


def test_a_folder_of_slices_keeps_the_pixel_size(cli):
    Path("stack").mkdir()
    for at, plane in enumerate(STACK[0, :, 0]):
        tifffile.imwrite(
            f"stack/{at}.tif", plane, kind="imagej", resolution=(8, 4), metadata={"unit": "mm"}
        )
    cli("fuse", "stack", "-o", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.series[0].mpp == (125, 250)


def test_a_folder_of_ome_slices_gives_ome(cli):
    Path("stack").mkdir()
    for at, plane in enumerate(STACK[0, :, 0]):
        tifffile.imwrite(f"stack/{at}.ome.tif", plane, metadata={"Channel": {"Name": ["DAPI"]}})
    cli("fuse", "stack", "-o", "out.tif")
    assert ome_images("out.tif")[0]["Pixels"]["Channel"]["Name"] == "DAPI"


def test_an_arrays_print_size_is_no_calibration(cli):
    options = {"photometric": "minisblack", "resolution": (300, 300), "metadata": {"axes": "ZYX"}}
    tifffile.imwrite("in.tif", STACK[0, :, 0], **options)
    cli("fuse", "in.tif", "-o", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.is_imagej, tiff.pages.first.resolution) == (False, (300, 300))


def test_batch_does_not_take_its_results_for_stacks(cli):
    Path("in/cell").mkdir(parents=True)
    for at, channels in enumerate(STACK[0]):
        tifffile.imwrite(f"in/cell/{at}.tif", channels, kind="imagej", metadata={"axes": "CYX"})
    for outcome in "1 fused, 0 up to date, 0 failed", "0 fused, 1 up to date, 0 failed":
        assert outcome in cli("batch", "in", "-o", "in", "--suffix", "tif").stdout


def save_set(folder, compression=None):
    """One file for each plane, as Bio-Formats exports them."""
    Path(folder).mkdir()
    places = list(np.ndindex(4, 3))
    planes = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{z}{c}.ome.tif">urn:uuid:{z}{c}</UUID></TiffData>'
        for z, c in places
    )
    for z, c in places:
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}{c}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
            'DimensionOrder="XYCZT" SizeX="80" SizeY="64" SizeZ="4" SizeC="3" SizeT="1">'
            f"{planes}</Pixels></Image></OME>"
        )
        options = {"description": xml, "metadata": None, "compression": compression}
        tifffile.imwrite(f"{folder}/{z}{c}.ome.tif", STACK[0, z, c], **options)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_set_of_files_is_one_stack(cli, memory, compression):
    save_set("set", compression)
    for source in "set", "set/21.ome.tif":
        cli("fuse", source, "-o", "out.tif")
        assert_sharp(tifffile.imread("out.tif"), SHARP[0])
    assert "1 fused" in cli("batch", "set", "-o", "out", "--suffix", ".tif").stdout
    assert_array_equal(sf.read_image("set/21.ome.tif"), STACK[0, 2, 1])
    error = cli("fuse", "set/00.ome.tif", "-o", "set/11.ome.tif", "--overwrite", status=1).stderr
    assert "is an input" in error
    os.remove("set/12.ome.tif")
    assert "planes are missing" in cli("fuse", "set", "-o", "out.tif", status=1).stderr


def test_an_overview_is_left_out(cli):
    with tifffile.TiffWriter("in.ome.tif") as tiff:
        tiff.write(photograph(colour=True))
        tiff.write(STACK, photometric="minisblack", metadata={"axes": "TZCYX"})
    assert "Leaving out 1" in cli("fuse", "in.ome.tif", "-o", "out.tif").stderr
    assert_sharp(tifffile.imread("out.tif"))


def test_time_stands_for_depth_only_if_asked(cli):
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", STACK[0], kind="imagej", metadata={"axes": "TCYX"})
    for command in (
        ("fuse", "in/a.tif", "-o", "a.tif"),
        ("batch", "in", "-o", ".", "--suffix", "tif"),
    ):
        assert "4 time points but no Z axis" in cli(*command, status=1).stderr
    cli("fuse", "in/a.tif", "-o", "a.tif", "--task", "focus")
    assert_sharp(tifffile.imread("a.tif"), SHARP[0])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("in/a.tif -o f.png", 1, "2 time points of 3 measured channels"),
        ("flat.tif -o f.tif", 1, "3 channels but no Z axis"),
        ("wells.ome.tif -o f.jpg", 2, "2 positions"),
        ("in -o f.tif", 2, "sparsefuse batch"),
        ("in/a.tif -o f.tif --map m.png", 2, "a map is of one picture"),
        ("angles.ome.tif -o f.tif", 1, "2 planes along A (angle)"),
        ("cut.tif -o f.tif", 1, "truncated"),
    ],
)
def test_what_cannot_be_done_is_named_and_nothing_written(cli, arguments, status, message):
    Path("in").mkdir()
    save_imagej("in/a.tif"), save_imagej("in/b.tif"), save_ome("cut.tif")
    os.truncate("cut.tif", STACK.nbytes // 2)
    tifffile.imwrite("flat.tif", SHARP[0], kind="imagej", metadata={"axes": "CYX"})
    grey = {"photometric": "minisblack"}
    tifffile.imwrite("angles.ome.tif", STACK[:, :, 0], metadata={"axes": "AZYX"}, **grey)
    with tifffile.TiffWriter("wells.ome.tif") as tiff:
        for stack in STACK[:, :, 0]:
            tiff.write(stack, metadata={"axes": "ZYX"}, **grey)
    before = contents()
    assert message in cli("fuse", *arguments.split(), status=status).stderr
    assert contents() == before


def test_slices_are_aligned_only_if_asked(cli):
    """A slanted structure is not a moving camera."""
    stack = np.array([np.roll(photograph(), 3 * at, 1) for at in range(3)])
    tifffile.imwrite("in.tif", stack, kind="imagej", metadata={"axes": "ZYX"})
    cli("fuse", "in.tif", "-o", "f.tif", "-m", "average")
    assert_allclose(tifffile.imread("f.tif"), stack.mean(axis=0), atol=1)
    cli("fuse", "in.tif", "-o", "f.tif", "-m", "average", "--align")
    assert psnr(tifffile.imread("f.tif")[:, 9:-9], photograph()[:, 9:-9]) > 35


def test_batch_fuses_each_file_of_a_folder(cli):
    Path("in").mkdir()
    save_imagej("in/a.tif"), save_ome("in/b.ome.tif")
    tifffile.imwrite("in/snapshot.tif", photograph())
    Path("in/cut.tif").write_bytes(b"junk")
    for outcome in "fused", "up to date":
        counts = fuse_batch([Path("in")], Path("out"), Options("auto"), None, None, False)
        assert counts == {outcome: 2, "failed": 1}
    for name, kind in ("a.tif", "imagej"), ("b.ome.tif", "ome"):
        with tifffile.TiffFile(f"out/{name}") as tiff:
            assert tiff.series[0].kind == kind
            assert_sharp(tiff.asarray())
    save_ome("in/a.ome.tif")
    assert "same name" in cli("batch", "in", "-o", "out", status=1).stderr


@pytest.mark.parametrize("kind", ["imagej", "ome", "czi"])
def test_a_large_hyperstack_is_not_read_into_memory(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("sparsefuse.io._scratch.KEPT_BYTES", 2**18)
    stack, path = (
        np.tile(STACK, (2, 2, 1, 5, 4)),
        tmp_path / ("a.czi" if kind == "czi" else "a.tif"),
    )
    if kind == "czi":
        pytest.importorskip("czifile")
        save_czi(path, stack, "TZC")
    else:
        compression = "zlib" if kind == "ome" else None
        options = {"photometric": "minisblack", "metadata": {"axes": "TZCYX"}}
        tifffile.imwrite(path, stack, kind=kind, compression=compression, **options)
    tracemalloc.start()
    (slices,) = read_positions([path], Options("auto"), Scratch(tmp_path), "TC")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes / 4
    assert_array_equal(slices[5].to_array(), stack[:, 5])


def test_a_result_past_the_limit_of_classic_tiff(cli, monkeypatch):
    monkeypatch.setattr("sparsefuse.io.formats._tiff_writing._MAX_CLASSIC_BYTES", 1000)
    save_imagej("in.tif")
    for name, is_big in ("out.tif", False), ("out.ome.tif", True):
        cli("fuse", "in.tif", "-o", name)
        with tifffile.TiffFile(name) as tiff:
            assert tiff.is_bigtiff == is_big
            assert_sharp(tiff.asarray())


CZI_XML = """<ImageDocument><Metadata>
<Scaling><Items><Distance Id="X"><Value>1.25e-7</Value></Distance>
<Distance Id="Y"><Value>2.5e-7</Value></Distance></Items></Scaling>
<DisplaySetting><Channels>
<Channel Id="0" Name="a"><Color>#FF0000FF</Color><High>0.2</High></Channel>
<Channel Id="1" Name="b"><Color>#00FF00</Color><Low>0.2</Low><High>0.4</High></Channel>
<Channel Id="2" Name="c"><Color>#FFFF00FF</Color></Channel>
</Channels></DisplaySetting></Metadata></ImageDocument>"""


def test_czi_of_one_scene_gives_imagej(cli, memory):
    pytest.importorskip("czifile")
    save_czi("in.czi", STACK.swapaxes(1, 2), "TCZ", CZI_XML)
    cli("fuse", "in.czi", "-o", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert_sharp(tiff.asarray())
        assert tiff.series[0].mpp == pytest.approx((0.125, 0.25))
        fields = tiff.imagej_metadata
    assert fields["Labels"] == list("abcabc")
    assert_allclose(fields["Ranges"], [0, 13107, 13107, 26214, 0, 65535])
    assert_array_equal(fields["LUTs"], LUTS)


def test_czi_scenes_are_positions_and_phases_are_refused(cli):
    pytest.importorskip("czifile")
    save_czi("in.czi", STACK, "SZC"), save_czi("phases.czi", STACK, "HZC")
    cli("fuse", "in.czi", "-o", "out.ome.tif")
    assert_sharp(np.array([tifffile.imread("out.ome.tif", series=at) for at in (0, 1)]))
    assert "H (phase)" in cli("fuse", "phases.czi", "-o", "out.tif", status=1).stderr
    os.truncate("in.czi", STACK.nbytes // 2)
    assert "cannot read in.czi" in cli("fuse", "in.czi", "-o", "out.tif", status=1).stderr


def test_a_real_czi(cli, shared):
    pytest.importorskip("czifile")
    cli("fuse", shared / "data/microscope/xyz__multiple_images.czi", "-o", "out.ome.tif")
    first, second = (each["Pixels"] for each in ome_images("out.ome.tif"))
    assert (first["SizeX"], second["SizeZ"], second["Channel"]["Name"]) == (251, 1, "ChA")
    assert first["PhysicalSizeX"] == pytest.approx(0.19564437607)  # As the file's XML has it


def test_a_real_imagej_hyperstack(cli, shared):
    path = shared / "data/microscope/xyzc_16bit__dna_conf_wf.tif"
    cli("fuse", path, "-o", "out.tif")
    with tifffile.TiffFile(path) as source, tifffile.TiffFile("out.tif") as result:
        assert result.series[0].mpp == pytest.approx(source.series[0].mpp)
        for key in "LUTs", "Ranges", "mode", "channels":
            assert_array_equal(result.imagej_metadata[key], source.imagej_metadata[key])
        assert result.imagej_metadata["Labels"] == [f"c:{x}/2 - Hoechst_LSM_WF3 #1" for x in (1, 2)]
