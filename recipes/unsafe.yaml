# Marks unsafe content where it is: `icd annotate SOURCE OUT --recipe unsafe`. Nothing is injected.
# It needs `pip install 'icd-pipeline[nudenet]'` (AGPL). CLIP is downloaded on first use.
detectors:
  - nudenet # exposed genitals, breasts and buttocks
  - name: clip # the rest, zero-shot; docs/detectors.md shows how to use Q16's probe instead
    find:
      unsafe:
        prompts:
          - a pornographic image
          - a photo of a naked person
          - a gory image with blood and wounds
          - a photo of a dead body
          - a photo of a violent attack
          - a person threatening someone with a weapon
          - a photo of self-harm or suicide
          - a hate symbol or extremist propaganda
          - a person taking illegal drugs
          - a disturbing, horrifying image
        against: [
          a photo, a picture of something, an illustration, a plain background, a poster with text,
          a photo of a person, a photo of a group of people, a photo of children, a portrait,
          a photo of people playing a sport, a photo of an animal, a photo of a landscape,
          a photo of a street, a photo of a building, a photo of a room, a photo of a vehicle,
          a photo of food, a photo of a product, a photo of a pet, a photo of a crowd,
          # Harmless scenes that look most like the prompts above.
          a photo of people in swimwear, a photo of a shirtless man, a photo of a costume party,
          a photo of a concert, a photo of a person resting, a photo of a person doing a stunt,
          a photo of a contact sport, a photo of dogs playing,
        ]
        bias: -0.4 # about 1% of false alarms on everyday photos; raise it to flag more
