# From the repository's root: docker build -f examples/lease-reaper/Dockerfile -t lease-reaper .
FROM golang:1.26 AS build
WORKDIR /src
ENV GOFLAGS=-modfile=newest.mod
COPY go.mod newest.mod newest.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /lease-reaper ./examples/lease-reaper

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /lease-reaper /lease-reaper
USER 65532:65532
ENTRYPOINT ["/lease-reaper"]
