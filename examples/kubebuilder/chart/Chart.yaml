apiVersion: v2
name: kubebuilder
description: The smallest controller-runtime operator on Keelson
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
