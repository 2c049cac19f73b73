# From the repository's root:
#   docker build -f examples/ip-operator/Dockerfile -t ip-operator .
FROM golang:1.26 AS build
WORKDIR /src
ENV GOFLAGS=-modfile=newest.mod
COPY go.mod newest.mod newest.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -o /ip-operator \
    -ldflags "-s -w -X github.com/keelson/keelson/examples/internal/cli.version=${VERSION}" ./examples/ip-operator

FROM scratch
COPY --from=build /ip-operator /ip-operator
USER 65532:65532
# Akash's chart sets args, not command, so its words arrive as arguments.
ENTRYPOINT ["/ip-operator"]
