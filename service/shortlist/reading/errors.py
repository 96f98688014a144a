"""The causes that several readers give."""

NEEDS_PASSWORD = "it needs a password; save a copy without one"
NOT_TEXT = "it holds bytes that are not valid text; if the file's encoding was misjudged, name it with --encoding"
