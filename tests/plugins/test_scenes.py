import numpy as np
import pytest
from PIL import Image

import ptok
from ptok_scenes.render import Tracer
from ptok_scenes.room import Room
from ptok_scenes.scene import Camera
from ptok_scenes.shapes import block


def test_depth_masks_and_shadow_of_a_cube_on_a_floor():
    floor, cube = block((20, 20, 1), (0, 0, -1), (0.5,) * 3), block((1, 1, 1), (0, 0, 0), (1, 0, 0))
    above = Camera((0, 0, 5), yaw=np.pi / 2, pitch=-np.pi / 2, fov=np.pi / 2)
    view = Tracer(floor, [cube], light=(-3, 0, 3)).render(above, 80)
    expected = np.full((80, 80), -1)
    expected[35:45, 35:45] = 0  # half a metre at 4 m is 5 of 40 pixels
    assert np.array_equal(view.instances, expected)
    np.testing.assert_allclose(view.depth, np.where(expected == 0, 4, 5), atol=1e-5)
    bare = Tracer(floor, [], light=(-3, 0, 3)).render(above, 80)
    shaded = (view.colour < bare.colour).all(-1) & (expected < 0)
    # The cube's top is a third of the way up to the lamp, so its shadow ends 2.25 m to the right.
    assert np.nonzero(shaded[40])[0].tolist() == list(range(45, 58))


@pytest.mark.parametrize("seed", range(5))
def test_every_pixel_of_an_object_lies_in_it_from_any_camera(seed):
    room = Room(seed)
    for camera in (room.camera, Camera((0, 0, 2.5), seed, -0.7, 1.5)):
        view = room.render(camera, 96)
        assert np.isfinite(view.depth).all()
        points = camera.position + camera.rays(96) * view.depth.reshape(-1, 1)
        assert view.instances.max() >= 0
        for index, item in enumerate(room.items):
            low, high = item.shape.bounds
            own = points[view.instances.ravel() == index]
            assert ((low - 1e-3 <= own) & (own <= high + 1e-3)).all()


def test_records_are_seeded_and_their_boxes_fit_their_masks(tmp_path, monkeypatch):
    def records(**options):
        return ptok.create("source", {"type": "rooms", "limit": 3, "size": 64, **options}).records()

    first = records()
    monkeypatch.setenv("PTOK_CACHE", str(tmp_path))
    assert [r.picture for r in records()] == [r.picture for r in first]
    assert not {r.picture for r in records(seed=1)} & {r.picture for r in first}
    for record in first:
        masks, depth = record.values["instances"].load(), record.values["depth"].load()
        expected = [Image.fromarray(masks == i).getbbox() for i in np.unique(masks)[1:]]
        boxes = np.vstack(list(record.values["objects"].load().values())) * 64
        assert sorted(map(tuple, boxes.tolist())) == sorted(expected)
        assert (depth.min(), depth.max()) == (0, 1) and depth[-1].mean() > depth[20].mean()
