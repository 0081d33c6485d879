groups:
  Parts of hybrid:
    variants:
      encoder alone: {pointer: false, rerank: false}
      with pointer: {rerank: false}
      with re-ranker: {pointer: false}
      hybrid: {}
