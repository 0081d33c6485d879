groups:
  DSETRec ablations:
    base: {name: dsetrec}
    variants:
      dsetrec: {}
      with positions: {positions: true}
      no autoregression: {every_prefix: false}
      no set extension: {set_extension: false}
      attention pool: {first_pool: attention}
      TOP1: {loss: top1}
