"""Human poses as perception tokens."""

import ptok

PTOK_API = 1


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "keypoints", "ptok_keypoints.parts:Keypoints", "COCO's 17 of a person")
    add("token", "keypoint-pixels", "ptok_keypoints.parts:Pixels", "two codes for each keypoint")
    add("source", "coco-keypoints", "ptok_keypoints.parts:People", "each person in COCO JSON")
    add("task", "raised-hands", "ptok_keypoints.parts:RaisedHands", "wrists above their shoulders")
