# Compiles nodes of one environment, one at a time, for `preview` and `--compile`.
#
#   worker.rb ENVIRONMENT [--SETTING=VALUE...]
require_relative 'channel'
require 'date'
require 'puppet'
require 'puppet/indirector/node/exec'

# Puppet would pass over a mistyped setting without a word, and take --boolean=false for true.
def as_puppet_takes_it(option)
  name, value = option.delete_prefix('--').split('=', 2)
  abort "it has no setting '#{name}'." unless Puppet.settings.include?(name)
  return option unless Puppet.settings.boolean?(name)

  abort "its setting '#{name}' is true or false, and not '#{value}'." unless %w[true false].include?(value)
  value == 'true' ? "--#{name}" : "--no-#{name}"
end

environment_name, *options = ARGV
Puppet.initialize_settings(options.map { |option| as_puppet_takes_it(option) })
Puppet::Util::Log.newdestination(:console)

require_relative 'trace' # first, so that its hooks see the paths that the others redirect
require_relative 'chance'
require_relative 'eyaml'
require_relative 'files'
require_relative 'lookups'
require_relative 'places'
require_relative 'failure'
require_relative 'questions'
require_relative 'stored_form'

# Puppet gives each command that it runs a session of its own, where it would outlive the worker.
Process.singleton_class.prepend(Module.new { def setsid; getsid; end })

# pdbaudit runs the classifier, outside the sandbox.
Puppet::Node::Exec.prepend(Module.new do
  def command
    ['/classifier']
  end

  def execute(*)
    Channel.ask('classify', nil)
  end
end)

# The clock stands still, so that both versions of the code read the same time.
module Clock
  class << self
    attr_accessor :seconds
  end
  self.seconds = Time.now.to_i

  Time.singleton_class.prepend(Module.new do
    def now(**zone)
      Trace.note_clock(caller_locations(1, 1).first&.path.to_s)
      at(Clock.seconds, **zone)
    end

    def new(*given, **named)
      given.empty? ? now(**named) : super
    end
  end)
  Date.define_singleton_method(:today) { |*| Time.now.to_date }
  DateTime.define_singleton_method(:now) { |*| Time.now.to_datetime }
end

# A generator without a seed of its own takes it from the compile's.
Random.prepend(Module.new do
  def initialize(seed = Kernel.rand(2**128))
    super
  end
end)

def node_for(request, environment)
  facts = Puppet::Node::Facts.new(request['certname'], request['facts'])
  node = Puppet::Node.indirection.find(request['certname'], environment: environment, facts: facts)
  raise Puppet::Error, 'The classifier says nothing of this node' unless node

  node.environment = environment
  Puppet[:server] = Puppet[:certname] = request['server_facts']['servername'].downcase
  node.add_server_facts(request['server_facts'].merge('serverversion' => Puppet.version))
  node
end

def compile(request, environment)
  Clock.seconds = request['time']
  srand(request['seed'])
  known = request['trusted']
  trusted = Puppet::Context::TrustedInformation.new(
    known.fetch('authenticated', 'remote'), request['certname'], known['extensions'] || {}, known['external'] || {}
  )
  Puppet.override(current_environment: environment, trusted_information: trusted) do
    Trace.start(environment)
    node = node_for(request, environment)
    node.trusted_data = trusted.to_h
    StoredForm.of(Puppet::Parser::Compiler.compile(node))
  end
end

Puppet.override(Puppet.base_context(Puppet.settings)) do
  Channel.say('ready', Puppet.version)
  loop do
    request = Channel.hear
    Places.containers_begun = 0
    Failure.start(request['certname'], environment_name, request['facts'])
    environment = nil
    catalog = Files.watch(File.join(Puppet[:environmentpath], environment_name)) do
      compile(request, environment = Puppet.lookup(:environments).get!(environment_name))
    end
    Lookups.tell
    Trace.tell if request['trace']
    Channel.say('catalog', catalog)
  rescue StandardError, ScriptError, SystemExit, SystemStackError => e
    # The next compile must not go on with a main manifest that was only half loaded.
    Puppet.lookup(:environments).clear(environment_name) if Places.containers_begun.zero?
    Lookups.tell
    # Ruby may print a whole object, such as a template with every variable in its scope, and with
    # an address that would make two like errors differ. Only its class is kept.
    message = e.message.dup.force_encoding('UTF-8').scrub.sub(/(#<[\w:]+):0x\h+.*>/, '\1>')
    Channel.say('error', [message, Failure.masked(message, e, Places.containers_begun.zero? ? nil : environment)])
  end
end
