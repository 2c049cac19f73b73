apiVersion: v2
name: lease-reaper
description: Removes what closed Akash leases leave in a provider's cluster
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
