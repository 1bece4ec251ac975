# Whatever the code would ask PuppetDB, it asks pdbaudit.
require 'net/http'
require 'puppet/indirector/code'
require 'puppet/network/http_pool'
require 'uri'

# Answers the collectors.
class Puppet::Resource::Pdbaudit < Puppet::Indirector::Code
  def search(request)
    scope = request.options[:scope]
    Channel.ask('collector', [request.key, request.options[:filter]]).map do |certname, title, values|
      type = Puppet::Pops::Evaluator::Runtime3ResourceSupport.find_resource_type(scope, request.key)
      parameters = values.map { |name, value| Puppet::Parser::Resource::Param.new(name: name, value: value) }
      copy = Puppet::Parser::Resource.new(type, title, parameters: parameters, scope: scope)
      copy.collector_id = [certname, request.key, title].join('|')
      copy
    end
  end
end
Puppet::Resource.indirection.terminus_class = :pdbaudit
[Puppet::Resource::Catalog, Puppet::Node::Facts, Puppet::Node].each { |kind| kind.indirection.cache_class = nil }

# A row lacks the columns that pdbaudit does not know, so it reports a look for a missing key.
module QueryRow
  def self.all(query)
    Places.tell_query(query)
    Channel.ask('query', query).each { |row| row.extend(self).instance_variable_set(:@query, query) }
  end

  %i[[] fetch dig].each do |reader|
    define_method(reader) do |key, *rest, &block|
      Channel.ask('column', [@query, key.to_s]) unless key?(key)
      super(key, *rest, &block)
    end
  end
end

# Answers puppetdb_query, whether or not PuppetDB's own function is installed.
module QueryFunction
  def initialize(*)
    super
    function = Puppet::Functions.create_function(:puppetdb_query) do
      dispatch(:query) { param 'Variant[String[1], Array[Data, 1]]', :query }
      def query(text)
        QueryRow.all(text)
      end
    end
    name = Puppet::Pops::Loader::TypedName.new(:function, 'puppetdb_query')
    puppet_system_loader.set_entry(name, function.new(nil, puppet_system_loader), __FILE__)
  end
  ruby2_keywords :initialize
end
Puppet::Pops::Loaders.prepend(QueryFunction)

# Stands in for the library of PuppetDB's terminus, whether or not that is installed. Modules use
# it for their own queries, as puppetdbquery does for query_nodes, query_facts and query_resources.
module Puppet::Util::Puppetdb
  URL = URI('https://puppetdb.invalid:8081')
  $LOADED_FEATURES.push('puppet/util/puppetdb.rb', 'puppet/util/puppetdb/http.rb')

  def self.config
    Struct.new(:server_urls).new([URL])
  end

  def self.query_puppetdb(query)
    QueryRow.all(query)
  end

  # Takes the requests of both Puppet's HTTP client and its older connection class.
  class Http
    def self.action(path, _mode = :query)
      yield new, path, nil
    end

    def get(path, headers = nil, params: {}, **)
      path, _, arguments = path.to_s.partition('?')
      # As in PuppetDB, a + is a space.
      respond(path, URI.decode_www_form(arguments).to_h.merge(params.transform_keys(&:to_s)))
    end

    def post(path, body, *, **)
      respond(path.to_s, JSON.parse(body))
    end

    private

    def respond(path, arguments)
      query = whole_query(path, arguments)
      Places.tell_query(query)
      body = JSON.generate(Channel.ask('query', query), max_nesting: false)
      Net::HTTPOK.new('1.1', '200', 'OK').tap do |response|
        response.define_singleton_method(:body) { body }
        response.define_singleton_method(:success?) { true }
      end
    end

    # Returns the query that asks the root endpoint for the same.
    def whole_query(path, arguments)
      query, limit, offset, order = arguments.values_at('query', 'limit', 'offset', 'order_by')
      query = JSON.parse(query) if query.is_a?(String) && query.lstrip.start_with?('[')
      endpoint = path.sub(%r{\A.*?/v4/?}, '')
      return query if endpoint.empty?

      order = JSON.parse(order) if order.is_a?(String)
      order &&= ['order_by', order.map { |each| [each['field'], each.fetch('order', 'asc').downcase] }]
      ['from', endpoint.tr('-', '_'), query, order, limit && ['limit', Integer(limit)], offset && ['offset', Integer(offset)]].compact
    end
  end

  module Connections
    %i[http_instance connection].each do |name|
      define_method(name) { |host, *rest, **named| host == URL.host ? Http.new : super(host, *rest, **named) }
    end
  end
  Puppet::Network::HttpPool.singleton_class.prepend(Connections)
end

# Puppet Server 7 runs a Ruby that still has this, and puppetdbquery calls it.
if Puppet.version.to_i < 8 && !URI.respond_to?(:escape)
  URI.define_singleton_method(:escape) { |*arguments| URI::DEFAULT_PARSER.escape(*arguments) }
end
