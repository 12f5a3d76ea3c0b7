apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509:
    clientCAFile: /etc/kubernetes/pki/ca.crt
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
failSwapOn: false
resolvConf: ""
# The disk is the machine's, and imported images cannot be pulled again.
evictionHard:
  memory.available: 50Mi
imageGCHighThresholdPercent: 100
imageGCLowThresholdPercent: 99
