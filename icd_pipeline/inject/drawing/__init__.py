"""The drawing that injectors share: colours, lettering, shapes, placing and blending."""
