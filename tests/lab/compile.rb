#!/usr/bin/ruby
# Compiles a site's nodes with the real Puppet compiler and stores them in a lab's PuppetDB.
# Nothing is applied to this machine.
#
#   compile.rb LAB_DIR DEBIAN_MODULES_DIR SITE_DIR PASSES [CERTNAME...]
#
# SITE_DIR holds environments/NAME/{manifests,modules}, perhaps modules/, and nodes.yaml: a list of
#   certname:
#   environment:  default production
#   facts:        added to those of a Debian host
#   role:         the trusted fact pp_role
#   passes:       those in which the node checks in; default all
#   age_days:     backdates its catalog
# A node that changes between passes is listed twice. With CERTNAMEs, only those nodes check in: in
# every pass, each as its last entry describes it.
#
# The output is what the compiler knew and PuppetDB does not store. For each node:
#   collected:  [{resource, exporter, collector}], the node's own exports included
#   files:      {path: text} of each concat
#   error:      why its last compile failed; the other keys then describe its last good one, if any
require 'fileutils'
require 'json'
require 'net/http'
require 'time'
require 'tmpdir'
require 'yaml'
require 'puppet'

lab, MODULES, site = ARGV.first(3).map { |path| File.realpath(path) }
passes = Integer(ARGV.fetch(3))
only = ARGV.drop(4)
port = Integer(File.read("#{lab}/port"))
home = Dir.mktmpdir
at_exit { FileUtils.rm_rf(home) }
File.write("#{home}/puppetdb.conf", "[main]\nserver_urls = https://localhost:#{port + 1}\n")

# Keep-alive is off: Ruby 3.1 hangs when it reuses a TLS 1.3 connection to PuppetDB.
Puppet.initialize_settings(
  %W[--confdir #{home} --vardir #{home} --ssldir #{home}/ssl --codedir #{site}
     --environmentpath #{site}/environments --basemodulepath #{site}/modules:#{MODULES}
     --environment_timeout unlimited --server localhost --certname client
     --localcacert #{lab}/ssl/ca.pem --hostcert #{lab}/ssl/client.pem
     --hostprivkey #{lab}/ssl/client.key --certificate_revocation false --http_keepalive_timeout 0
     --storeconfigs --storeconfigs_backend puppetdb]
)
require 'puppet/util/puppetdb'

# Records which collector took each resource.
module Witness
  TAKEN = {}
  module Transformer
    def transform(expression, scope)
      super.tap { |c| c.instance_variable_set(:@at, [expression.file, expression.line]) }
    end
  end

  module Collector
    def collect
      super.each { |resource| TAKEN[resource.ref] ||= [resource.collector_id, *@at] }
    end
  end
  Puppet::Pops::Evaluator::CollectorTransformer.prepend(Transformer)
  Puppet::Pops::Evaluator::Collectors::ExportedCollector.prepend(Collector)
end

def settle(port)
  status = URI("http://127.0.0.1:#{port}/status/v1/services/puppetdb-status")
  sleep 0.02 until JSON.parse(Net::HTTP.get(status)).dig('status', 'queue_depth').zero?
end

def facts_for(spec)
  host, domain = spec['certname'].split('.', 2)
  release = { 'major' => '12', 'full' => '12.0' }
  { 'hostname' => host, 'fqdn' => spec['certname'], 'domain' => domain, 'kernel' => 'Linux',
    'puppetversion' => Puppet.version, 'clientversion' => Puppet.version,
    'clientcert' => spec['certname'], 'osfamily' => 'Debian', 'operatingsystem' => 'Debian',
    'networking' => { 'hostname' => host, 'fqdn' => spec['certname'], 'domain' => domain, 'interfaces' => {} },
    'os' => { 'family' => 'Debian', 'name' => 'Debian', 'release' => release } }.merge(spec['facts'] || {})
end

def concat_files(catalog)
  ral = Puppet::Resource::Catalog.new
  catalog.resources.select { |r| %w[Concat_file Concat_fragment].include?(r.type) && !r.virtual? }
         .each { |r| ral.add_resource(r.to_ral) }
  ral.resources.select { |r| r.type == :concat_file }.to_h { |file| [file[:path], file.should_content] }
rescue StandardError => e
  { 'error' => e.message }
end

def terminus
  Puppet::Resource::Catalog.indirection.terminus(:puppetdb)
end

def time_of(spec)
  Time.now.utc - spec.fetch('age_days', 0) * 86_400
end

def store_facts(spec, facts, environment)
  now = time_of(spec)
  terminus.submit_command(spec['certname'], 'replace facts', 5, now) do
    { 'certname' => spec['certname'], 'environment' => environment.name.to_s, 'producer' => 'client',
      'producer_timestamp' => now.iso8601(3), 'values' => facts }
  end
end

# Debian's modules are named as if they were installed, wherever they are unpacked.
def as_installed(text)
  text.gsub(MODULES, '/usr/share/puppet/modules')
end

def store_catalog(spec, site, catalog, environment)
  now = time_of(spec)
  wire, = terminus.munge_catalog(catalog, now, environment: environment.name.to_s)
  # Manifests get the paths that they would have on a Puppet server.
  wire['resources'].each { |r| r['file'] &&= as_installed(r['file']).sub(site, '/etc/puppetlabs/code') }
  wire['resources'].each do |r|
    r['parameters'] = r['parameters'].transform_values { |v| v.is_a?(String) && v.start_with?(site) ? v.sub(site, '/etc/puppetlabs/code') : v }
  end
  terminus.submit_command(spec['certname'], 'replace catalog', 9, now) { wire }
end

def check_in(spec, site)
  name = spec['certname']
  environment = Puppet.lookup(:environments).get!(spec['environment'] || 'production')
  trusted = Puppet::Context::TrustedInformation.new('remote', name, { 'pp_role' => spec['role'] }.compact)
  facts = facts_for(spec)
  node = Puppet::Node.new(name, environment: environment)
  node.fact_merge(Puppet::Node::Facts.new(name, facts))
  node.add_server_facts('servername' => Puppet[:certname])
  node.trusted_data = trusted.to_h
  Witness::TAKEN.clear
  Puppet.override(current_environment: environment, trusted_information: trusted) do
    # As on a Puppet server, the facts are stored even if the compile then fails.
    store_facts(spec, facts.merge('trusted' => trusted.to_h), environment)
    catalog = Puppet::Parser::Compiler.compile(node)
    store_catalog(spec, site, catalog, environment)
    collected = Witness::TAKEN.map do |ref, (id, file, line)|
      { 'resource' => ref, 'exporter' => id ? id.split('|').first : name,
        'collector' => "#{as_installed(file).delete_prefix("#{site}/")}:#{line}" }
    end
    { 'collected' => collected, 'files' => concat_files(catalog) }
  end
rescue Puppet::Error => e
  { 'error' => as_installed(e.message).gsub("#{site}/", '') }
end

def named(nodes, certnames)
  by_name = nodes.to_h { |spec| [spec['certname'], spec.except('passes')] }
  certnames.map { |name| by_name.fetch(name) { abort "nodes.yaml does not list #{name}" } }
end

nodes = YAML.safe_load_file("#{site}/nodes.yaml", aliases: true)
nodes = named(nodes, only) unless only.empty?
record = {}
Puppet.override(Puppet.base_context(Puppet.settings)) do
  (1..passes).each do |pass|
    nodes.select { |spec| spec.fetch('passes', [pass]).include?(pass) }.each do |spec|
      result = check_in(spec, site)
      # A failed compile leaves the node's previous catalog in PuppetDB.
      record[spec['certname']] = result['error'] ? record.fetch(spec['certname'], {}).merge(result) : result
      settle(port)
    end
  end
end
puts JSON.pretty_generate(record)
