package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const (
	gaugeTotal = "metallb_allocator_addresses_total"
	gaugeInUse = "metallb_allocator_addresses_in_use_total"
	// From MetalLB v0.14.0. The two above add up both families.
	gaugeTotalIPv4 = "metallb_allocator_ipv4_addresses_total"
	gaugeInUseIPv4 = "metallb_allocator_ipv4_addresses_in_use_total"

	maxMetricsSize = 8 << 20
	minIPv6Size    = 1 << 24 // Nobody has a pool of this many IPv4 addresses.
)

// A scraper reads one pool's gauges from MetalLB's controller. It keeps neither
// an address nor a connection, so that no outage leaves anything behind.
type scraper struct {
	pool, endpoint, record string
	resolver               *net.Resolver
	client                 *http.Client
}

func newScraper(o *options) *scraper {
	resolver := &net.Resolver{PreferGo: true}
	if o.dnsServer != "" {
		resolver.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, o.dnsServer)
		}
	}
	return &scraper{
		pool: o.pool, endpoint: o.endpoint, resolver: resolver,
		record: fmt.Sprintf("_monitoring._tcp.controller.%s.svc.%s.", o.metalLBNamespace, o.clusterDomain),
		client: &http.Client{
			Transport:     &http.Transport{DialContext: (&net.Dialer{Resolver: resolver, Timeout: checkTimeout}).DialContext, DisableKeepAlives: true},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

func (s *scraper) scrape(ctx context.Context) (counts, error) {
	if s.endpoint != "" {
		return s.fetch(ctx, s.endpoint)
	}
	_, records, err := s.resolver.LookupSRV(ctx, "", "", s.record)
	if len(records) == 0 {
		return counts{}, errors.Join(fmt.Errorf("DNS has no record of MetalLB's controller at %s", s.record), err)
	}
	var errs []error
	for _, record := range records {
		c, err := s.fetch(ctx, net.JoinHostPort(record.Target, strconv.Itoa(int(record.Port))))
		if err == nil {
			return c, nil
		}
		errs = append(errs, err)
	}
	return counts{}, errors.Join(errs...)
}

func (s *scraper) fetch(ctx context.Context, endpoint string) (counts, error) {
	url := "http://" + endpoint + "/metrics"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return counts{}, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return counts{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return counts{}, fmt.Errorf("%s answered %d", url, response.StatusCode)
	}
	c, err := parseGauges(response.Body, s.pool)
	if err != nil {
		return counts{}, fmt.Errorf("%s: %w", url, err)
	}
	return c, nil
}

// parseGauges fails if a gauge is missing: a silent zero would be wrong either way.
func parseGauges(body io.Reader, pool string) (c counts, err error) {
	limited := &io.LimitedReader{R: body, N: maxMetricsSize + 1}
	families, err := parseFamilies(limited)
	if limited.N == 0 {
		return counts{}, fmt.Errorf("the metrics are larger than %d MiB", maxMetricsSize>>20)
	}
	if err != nil {
		return counts{}, fmt.Errorf("not Prometheus metrics: %.200s", err.Error())
	}
	total, inUse := gaugeTotal, gaugeInUse
	ipv4, errIPv4 := gauge(families, gaugeTotalIPv4, pool)
	if ipv4 > 0 {
		total, inUse = gaugeTotalIPv4, gaugeInUseIPv4
	}
	if c.Available, err = gauge(families, total, pool); err != nil {
		return counts{}, err
	}
	if c.InUse, err = gauge(families, inUse, pool); err != nil {
		return counts{}, err
	}
	if errIPv4 != nil && c.Available >= minIPv6Size {
		return counts{Available: c.InUse, InUse: c.InUse, mixed: true}, nil
	}
	return c, nil
}

// parseFamilies survives Prometheus's parser, which panics on some samples that have no name.
func parseFamilies(text io.Reader) (families map[string]*dto.MetricFamily, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the parser panicked: %v", cause)
		}
	}()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(text)
}

func gauge(families map[string]*dto.MetricFamily, name, pool string) (uint64, error) {
	for _, metric := range families[name].GetMetric() {
		if !slices.ContainsFunc(metric.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName() == "pool" && l.GetValue() == pool }) {
			continue
		}
		switch value := metric.GetGauge().GetValue() + metric.GetUntyped().GetValue() + metric.GetCounter().GetValue(); {
		case value >= math.MaxInt64:
			return math.MaxInt64, nil
		case value >= 0:
			return uint64(value), nil
		default:
			return 0, fmt.Errorf("%s is %v for the pool %q", name, value, pool)
		}
	}
	return 0, fmt.Errorf("there is no %s for the pool %q: does it exist, and is --metal-lb-pool right?", name, pool)
}
