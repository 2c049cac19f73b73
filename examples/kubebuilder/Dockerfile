# From the repository's root: docker build -f examples/kubebuilder/Dockerfile -t kubebuilder .
FROM golang:1.26 AS build
WORKDIR /src
ENV GOFLAGS=-modfile=newest.mod
COPY go.mod newest.mod newest.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /kubebuilder ./examples/kubebuilder

FROM scratch
COPY --from=build /kubebuilder /kubebuilder
USER 65532:65532
ENTRYPOINT ["/kubebuilder"]
