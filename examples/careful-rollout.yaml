# Workers update on weekend nights, one zone at a time, after one node has run the change for 30 minutes.
apiVersion: refit.dev/v1
kind: RolloutPolicy
metadata:
  name: worker
spec:
  canary:
    nodes: 1
    soak: 30m
  topologyKey: topology.kubernetes.io/zone
  windows:
    - days: [Sat, Sun]
      start: "01:00"
      end: "05:00"
      timeZone: Europe/Berlin
