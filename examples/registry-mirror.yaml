# Every node tries a mirror before Docker Hub, for pulls by tag and by digest.
apiVersion: config.openshift.io/v1
kind: ImageTagMirrorSet
metadata:
  name: docker-hub
spec:
  imageTagMirrors:
    - source: docker.io
      mirrors: [mirror.example.com/docker-hub]
---
apiVersion: config.openshift.io/v1
kind: ImageDigestMirrorSet
metadata:
  name: docker-hub
spec:
  imageDigestMirrors:
    - source: docker.io
      mirrors: [mirror.example.com/docker-hub]
