"""Surface normals as perception tokens."""

import ptok

PTOK_API = 1


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "normals", "ptok_normals.parts:Normals", "a unit vector for each pixel")
    add("token", "normals-vqvae", "ptok_normals.parts:NormalTokens", "normals as a grid of codes")
    add("specialist", "room-normals", "ptok_normals.parts:RoomNormals", "of the source `rooms`")
    add("task", "facing", "ptok_normals.parts:Facing", "which way a surface faces")
