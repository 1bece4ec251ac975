# Which files a compile reads, and what it wanted and could not have.
#
# A path that leads out of the environment may name the deployed code. pdbaudit says where this
# version has that file.
module Files
  LIBRARIES = Regexp.union($LOAD_PATH.map(&:to_s) + Gem.path)
  PUPPET_ITSELF = %r{\A#{LIBRARIES}(/gems/[^/]+/lib)?/(puppet|facter|rubygems)\b}.freeze
  @own_paths = {}

  class << self
    # Runs a compile, and then says how it ended, with the files and the network if it tried them in vain.
    def watch(environment_folder)
      @environment_folder = "#{environment_folder}/"
      @missed = []
      packets = packet_counts
      yield
    ensure
      missed = @missed.uniq
      @missed = nil
      Channel.say('ending', missed_files: missed, tried_network: packets != packet_counts,
                            containers_begun: Places.containers_begun, may_vary: Chance.was_used || false)
    end

    # Returns where this version of the code has a path. `@missed` is nil outside a compile.
    def own(path)
      return path unless @missed

      full = File.expand_path(path)
      return path if "#{full}/".start_with?(@environment_folder)

      @own_paths.fetch(full) do
        own, is_hidden = Channel.ask('path', full)
        # Each compile asks for a hidden one again, so that pdbaudit knows which nodes lack it.
        is_hidden ? own : @own_paths[full] = own
      end
    end

    # Notes a file that was not found, since the sandbox may hide it. Puppet and Facter look for many
    # that a compile can do without, so of theirs only a dead link counts.
    def miss(path, caller_file)
      return unless @missed && (path.is_a?(String) || path.is_a?(Pathname))
      return if PUPPET_ITSELF.match?(caller_file) && !File.symlink?(path)

      @missed << File.absolute_path(path).dup.force_encoding('UTF-8').scrub
    end

    private

    # Only the compile uses the sandbox's network, so any attempt shows here, even a command's.
    def packet_counts
      Trace.unnoted('/proc/net/snmp') { |path| File.readlines(path).grep(/\AIp:/) }
    rescue SystemCallError
      nil
    end
  end

  File.singleton_class.prepend(Module.new do
    %i[exist? file? directory? readable?].each do |name|
      define_method(name) do |path|
        found = super(path)
        Files.miss(path, caller_locations(1, 1).first&.path.to_s) unless found
        found
      end
    end
  end)
  TracePoint.trace(:raise) do |event|
    error = event.raised_exception
    next unless error.is_a?(Errno::ENOENT)

    reader = caller_locations(1, 8).map(&:path).find { |file| !file.start_with?(__dir__) }
    Files.miss(error.message[%r{ - (/.*)}, 1], reader.to_s)
  end

  # file(), template() and epp().
  Puppet::Parser::Files.singleton_class.prepend(Module.new do
    def find_in_module(reference, environment)
      Puppet::Util.absolute_path?(reference) ? Files.own(reference) : super
    end
  end)

  # The module path and the main manifest. Running config_version is the server's business.
  Puppet::Node::Environment.singleton_class.prepend(Module.new do
    def create(name, modulepath, manifest = :no_manifest, _config_version = nil)
      manifest = Files.own(manifest) if manifest.is_a?(String) && !manifest.empty?
      super(name, modulepath.map { |folder| Files.own(folder) }, manifest)
    end
  end)

  # A hiera.yaml. A relative datadir still starts where the server has the file.
  Puppet::Pops::Lookup::HieraConfig.singleton_class.prepend(Module.new do
    def create(invocation, path, owner)
      own = Pathname(Files.own(path.to_s))
      own.define_singleton_method(:parent) { path.parent }
      super(invocation, own, owner)
    end
  end)

  # Hiera's data files.
  Puppet::Pops::Lookup::HieraConfig.prepend(Module.new do
    %i[resolve_paths expand_globs expand_mapped_paths].each do |name|
      define_method(name) do |datadir, *rest|
        redirected = datadir.dup
        redirected.define_singleton_method(:+) { |path| Pathname(Files.own((datadir + path).to_s)) }
        super(redirected, *rest)
      end
    end

    # A backend for Hiera 3 finds its files by itself.
    def create_hiera3_backend_provider(name, backend, parent, datadir, paths, config)
      options = config[backend.to_sym]
      if options.is_a?(Hash) && options[:datadir]
        folder = options[:datadir].gsub(/%\{(::)?environment\}/, Puppet[:environment])
        config = config.merge(backend.to_sym => options.merge(datadir: Files.own(folder)))
      end
      super(name, backend, parent, datadir, paths, config)
    end
  end)
end
