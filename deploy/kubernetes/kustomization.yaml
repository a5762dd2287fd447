# Make secrets/covey/secret and secrets/covey/redis-password first: see docs/operating.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [covey.yaml]
images:
  - { name: covey, newName: registry.example.com/covey, newTag: 0.2.0 }
configMapGenerator:
  - name: covey
    files: [covey.toml]
secretGenerator:
  - name: covey
    files: [secrets/covey/secret, secrets/covey/redis-password]
    # Nodes read the secret again when it changes, so a new one must not replace the pods.
    options: { disableNameSuffixHash: true }
