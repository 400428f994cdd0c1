# The GPU form of small-scenes: photos, and a 64 px model from nothing. Never run on a GPU.
#   python benchmarks/reproduce.py OUT --photos FOLDER
size: 128
shard_size: 4000
test_share: 0.2

inject:
  qr: {size: [0.3, 0.5]}
  watermark: {size: [0.16, 0.3], opacity: [0.75, 0.9], fonts: heavy, styles: wordmark, colours: white,
              finishes: plate, layouts: [corner, edge, anywhere], rotation: 0, second_mark: 0}
  text: {size: [0.16, 0.3], fonts: heavy, styles: meme, rotation: 0, second_block: 0}

captions: {labels: detections}

fit: {size: 64, steps: 1000, batch_size: 48}

train:
  method: paper
  scratch: {width: 64, layers: 2, text_width: 128}
  resolution: 64
  steps: 400
  batch_size: 256
  optimiser: muon
  learning_rate: 0.002
  embedding_learning_rate: 0.1
  noise_shift: 2
  marked_share: 0.5
  previews: 0

generate: {count: 1024, steps: 20, guidance: 3, batch_size: 256}

evaluate: {threshold: 0.3, size: 64, frechet: [resnet, dinov2], resnet_side: 128, precision: bf16}
