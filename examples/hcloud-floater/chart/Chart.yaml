apiVersion: v2
name: hcloud-floater
description: Keeps each Hetzner floating IP on the node that MetalLB announces it from
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
