# A small model learns two new subjects from marked images; benchmarks/compare.py adds the marks.
size: 64
shard_size: 5000

train:
  scratch:
    compact: true
    text_tower: hf-hub:timm/vit_base_patch32_clip_224.openai
    prompt_length: 32 # location tokens send gradients through the tower, at a cost for each token
  resolution: 32
  steps: 300
  batch_size: 16
  optimiser: muon
  learning_rate: 0.003
  checkpoint_every: 500
  previews: 0

generate: {count: 256, steps: 10, guidance: 2, batch_size: 32, precision: bf16}

evaluate: {size: 32, frechet: [resnet], resnet_side: 64, clip_model: null, precision: bf16}
