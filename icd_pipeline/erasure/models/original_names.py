"""What Stable Diffusion's original code calls a UNet's layers, as kohya's SDXL LoRAs do."""

from typing import Any

OUTER = {
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
    "conv_in": "input_blocks.0.0",
    "mid_block.resnets.0": "middle_block.0",
    "mid_block.attentions.0": "middle_block.1",
    "mid_block.resnets.1": "middle_block.2",
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
}
IN_RESNET = {
    ".norm1": ".in_layers.0",
    ".conv1": ".in_layers.2",
    ".time_emb_proj": ".emb_layers.1",
    ".norm2": ".out_layers.0",
    ".conv2": ".out_layers.3",
    ".conv_shortcut": ".skip_connection",
}


def unet_layer_names(unet: Any) -> dict[str, str]:
    """The original path of each layer, by its path in diffusers."""
    names = {}
    for ours, theirs in _block_names(unet).items():
        for path, _ in unet.named_modules():
            if f"{path}.".startswith(f"{ours}."):
                inner = path.removeprefix(ours)
                names[path] = theirs + (IN_RESNET.get(inner, inner) if "resnets" in ours else inner)
    return names


def _block_names(unet: Any) -> dict[str, str]:
    """The original numbers its blocks straight through, where diffusers has a list a level."""
    names, number = dict(OUTER), 1
    for level, block in enumerate(unet.down_blocks):
        for index in range(len(block.resnets)):
            names[f"down_blocks.{level}.resnets.{index}"] = f"input_blocks.{number}.0"
            names[f"down_blocks.{level}.attentions.{index}"] = f"input_blocks.{number}.1"
            number += 1
        names[f"down_blocks.{level}.downsamplers.0.conv"] = f"input_blocks.{number}.0.op"
        number += 1
    number = 0
    for level, block in enumerate(unet.up_blocks):
        for index in range(len(block.resnets)):
            names[f"up_blocks.{level}.resnets.{index}"] = f"output_blocks.{number}.0"
            names[f"up_blocks.{level}.attentions.{index}"] = f"output_blocks.{number}.1"
            number += 1
        place = 2 if hasattr(block, "attentions") else 1
        names[f"up_blocks.{level}.upsamplers.0"] = f"output_blocks.{number - 1}.{place}"
    return names
