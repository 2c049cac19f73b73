apiVersion: v2
name: ip-operator
description: Keeps a MetalLB Service for each of an Akash provider's leased IPs
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
