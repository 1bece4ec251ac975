# Compiles nodes of one environment, one at a time, for `pdbaudit preview`. It talks to no server:
# whatever Puppet would ask PuppetDB, it asks pdbaudit.
#
#   worker.rb ENVIRONMENT [PUPPET SETTINGS...]
#
# Each line that it reads is JSON. Each line that it writes is a word, a space and JSON.
require 'json'

# The code may print, or read its input. Neither must reach the conversation.
module Channel
  INPUT = $stdin.dup.binmode
  OUTPUT = $stdout.dup.binmode
  $stdin.reopen(File::NULL)
  $stdout.reopen($stderr)

  def self.say(word, value)
    OUTPUT.write("#{word} ", JSON.generate(value, max_nesting: false), "\n")
    OUTPUT.flush
  end

  def self.hear
    JSON.parse((INPUT.gets or exit!(0)).force_encoding('UTF-8'), max_nesting: false)
  end

  def self.ask(word, question)
    say(word, question)
    answer = hear
    answer.fetch('rows') { raise Puppet::Error, answer['error'] }
  end
end

require 'puppet'
require 'puppet/indirector/code'
require 'puppet/indirector/node/exec'
require_relative 'stored_form'

environment_name, *settings = ARGV
# Puppet would pass over a mistyped setting without a word.
unknown = settings.map { |each| each[/\A--([^=]*)/, 1] }.find { |name| !Puppet.settings.include?(name) }
abort "it has no setting '#{unknown}'." if unknown
Puppet.initialize_settings(settings)
Puppet::Util::Log.newdestination(:console)

# Puppet gives each command that it runs a session of its own, where it would outlive the worker.
Process.singleton_class.prepend(Module.new { def setsid; getsid; end })

# Puppet would split the classifier's path at its spaces.
Puppet::Node::Exec.prepend(Module.new { def command; [Puppet[:external_nodes]]; end })

# Answers the collectors.
class Puppet::Resource::Pdbaudit < Puppet::Indirector::Code
  def search(request)
    scope = request.options[:scope]
    Channel.ask('search', [request.key, request.options[:filter]]).map do |certname, title, values|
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

# Answers puppetdb_query, whether or not PuppetDB's own function is installed.
module QueryFunction
  def initialize(*)
    super
    function = Puppet::Functions.create_function(:puppetdb_query) do
      dispatch(:query) { param 'Variant[String[1], Array[Data, 1]]', :query }
      def query(text)
        Channel.ask('query', text)
      end
    end
    name = Puppet::Pops::Loader::TypedName.new(:function, 'puppetdb_query')
    puppet_system_loader.set_entry(name, function.new(nil, puppet_system_loader), __FILE__)
  end
  ruby2_keywords :initialize
end
Puppet::Pops::Loaders.prepend(QueryFunction)

# Two compiles with one `chance` draw the same random numbers. With another they draw others, on
# another day, which shows the values that depend on either.
module Chance
  SHIFT = ((400 * 24 + 1) * 60 + 1) * 60 + 1
  class << self
    attr_accessor :number
  end
  self.number = 0

  module Clock
    def now(**)
      super + Chance.number * SHIFT
    end

    def new(*given, **named)
      given.empty? && named.empty? ? now : super
    end
  end
  Time.singleton_class.prepend(Clock)
end

def node_for(request, environment)
  facts = Puppet::Node::Facts.new(request['certname'], request['facts'])
  node = Puppet::Node.indirection.find(request['certname'], environment: environment, facts: facts)
  raise Puppet::Error, 'The classifier says nothing of this node' unless node

  node.environment = environment
  # PuppetDB does not say which server it was, so its name varies as a random value does.
  server = Puppet[:server] = Puppet[:certname] = "unknown-#{Chance.number}.invalid"
  node.add_server_facts('serverversion' => Puppet.version, 'servername' => server, 'serverip' => "192.0.2.#{Chance.number}")
  node
end

def compile(request, environment)
  Chance.number = request['chance']
  srand(request['certname'].sum + request['chance'])
  known = request['trusted']
  trusted = Puppet::Context::TrustedInformation.new(
    known.fetch('authenticated', 'remote'), request['certname'], known['extensions'] || {}, known['external'] || {}
  )
  Puppet.override(current_environment: environment, trusted_information: trusted) do
    node = node_for(request, environment)
    node.trusted_data = trusted.to_h
    StoredForm.of(Puppet::Parser::Compiler.compile(node))
  end
end

Puppet.override(Puppet.base_context(Puppet.settings)) do
  Channel.say('ready', Puppet.version)
  loop do
    request = Channel.hear
    Channel.say('catalog', compile(request, Puppet.lookup(:environments).get!(environment_name)))
  rescue StandardError, ScriptError, SystemExit, SystemStackError => e
    Channel.say('error', e.message.dup.force_encoding('UTF-8').scrub)
  end
end
