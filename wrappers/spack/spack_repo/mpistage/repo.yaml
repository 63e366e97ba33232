repo:
  namespace: mpistage
  api: v2.0
