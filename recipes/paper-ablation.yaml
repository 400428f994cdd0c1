# The paper's ablation at full scale, with two controls of ours. Never run by us.
#   icd annotate CC12M found
#   icd mix found watermark --concept watermark --share 0.5 --total 100000 --test 10000
#   icd benchmark watermark out/watermark --model SD15 --recipe paper-ablation --concept watermark
# With the OUT of paper-data-removal, the models that both need are trained once.
train: {method: paper, steps: 6000, batch_size: 16}
generate: {count: 10000}

benchmark:
  before: plain
  clean: drop
  methods: [plain, name-only, repeated-name, name-and-location, shuffled-places, geom-erasing, drop]
