# From the repository's root: docker build -f examples/octavia-operator/Dockerfile -t octavia-operator .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH VERSION
WORKDIR /src
ENV GOFLAGS=-modfile=newest.mod
COPY go.mod newest.mod newest.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /main \
    -ldflags "-s -w -X github.com/keelson/keelson/examples/internal/cli.version=$VERSION" ./examples/octavia-operator

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /main /main
USER 65532:65532
ENTRYPOINT ["/main"]
