require 'set'

# Masks the values in a compile's error, since any of them may be a password.
#
# Nothing tells a password from another value, and the code may have cut or encoded it. So a word
# is masked unless it is known to be no value: it is a name in the code, a file, a resource, one of
# Puppet's own words, the node's operating system, or written in the very call that failed. So
# fail("cannot log in with ${word}") is shown as "cannot log in with ********".
module Failure
  MASK = '********'.freeze
  # An error is judged in parts: a position (line: 3), a reference or a type (File[/a b]), a quoted
  # text, or a word. After "got", brackets may hold the value itself, as in Integer[1234, 1234].
  PART = %r{(?<position>\b(?:line|column|Line):?\ \d+)
          | (?<!got\ )'?\b(?<type>[A-Z][\w:]*)(?<brackets>\[(?:[^\[\]]|\g<brackets>)*+\])'?
          | (?<!\w)(?<quote>['"])(?<quoted>.*?)(?<!\\)\k<quote>(?!\w)
          | (?<word>(?<=got\ )[A-Z]\w*(?=\[)|(?:::)?[[:word:]/](?:\S*[[:word:]])?)}mx.freeze
  # Words of errors that `puppets_words` does not find, most since they are in Ruby's C source.
  OTHER_WORDS = %w[nil:NilClass rb_sysopen implicit flow quoted scalar end-of-input resource(s].freeze
  # Puppet and Ruby follow these phrases with a name, which may be computed or come from Hiera.
  NAME_IN_ERROR = %r{(?:no\ parameter\ named|unrecognized\ key|a\ value\ for\ (?:parameter|key|the\ name)
                      |(?:reassign|assigned\))\ variable|undefined\ (?:local\ variable\ or\ )?method
                      |Could\ not\ find\ (?:template|stage|any\ files\ from))\ ['`]?([\w$:./-]*\w)}x.freeze
  QUALIFIED_NAME = /\A(?:[a-z]\w+)?(?:::[a-z]\w*)+\z/i.freeze
  # A variable, a class, an attribute, a function or a resource type, as the code spells it.
  NAME_IN_CODE = /(?:\$\{?|@|\b(?:class|define) )([\w:]+)|([\w:]+)\s*(?:=>|[({])/.freeze
  # A module's file, a word in lower case or with one capital, an abbreviation, or a small number.
  PROSE = %r{[\w-]+(?:/[\w.-]+)+\.[a-z]+|\b(?:[[:alpha:]][[:lower:]]*(?:['_.-][[:lower:]]+)*|[A-Z]{2,5}|\d{1,3})\b}.freeze
  @names = Hash.new { |by_file, file| by_file[file] = read(file).scan(NAME_IN_CODE).flatten.compact.map(&:downcase).to_set }

  class << self
    def start(certname, environment_name, facts)
      @public = Set[certname, environment_name]
      @call = nil
      allow(JSON.generate(facts.slice('os', 'osfamily', 'operatingsystem', 'kernel')).tr('":,', ' '))
    end

    # Notes a text that is no secret, such as pdbaudit's reason for refusing a query.
    def allow(text)
      text.scan(PART) { @public << (Regexp.last_match(:quoted) || Regexp.last_match(:word)) }
    end

    # Notes the innermost call that an error has come out of.
    def note_call(error, name, arguments, call)
      return if @call && causes(error).include?(@call.first)

      code = call.respond_to?(:arguments) ? call.arguments.map { |each| each.locator.extract_tree_text(each) } : []
      @call = [error, code.join(' '), (arguments.join(' ') if name == 'fail')]
    end

    # Returns the message without its values. With an `environment`, the names in its manifests show.
    def masked(message, error, environment)
      raised, code, own_text = @call if @call && causes(error).include?(@call.first)
      note_prose(code.to_s)
      Trace.tied do
        causes(raised || error).each { |cause| note_prose(ruby_statement(cause)) }
        files = message.scan(%r{/[^\s,():'"]+\.(?:pp|epp|erb)\b}) + manifests(environment)
        names = message.scan(NAME_IN_ERROR).flatten
        is_known = lambda do |word|
          puppets_words.include?(word) || names.include?(word) || files.any? { |file| @names[file].include?(word.downcase) }
        end
        # Puppet wrote none of the text that `fail` was given, so there even a known word may be a value.
        before, own, after = message.partition(own_text.to_s.dup.force_encoding('UTF-8').scrub)
        mask(before, &is_known) + mask(own) { false } + mask(after, &is_known)
      end
    end

    private

    # Masks each part of a text that is not public, unless the block accepts it.
    def mask(text)
      masked = text.gsub(PART) do |part|
        match = Regexp.last_match
        word = match[:quoted] || match[:word] || match[:type]
        next part if match[:position] || public?(word) || yield(word)

        "#{match[:quote]}#{MASK}#{match[:quote]}"
      end
      # The rest of a value must not show either: its signs, and its number of words.
      masked.gsub(/[^\s\w'"(\[{]*\*{8}(?:[^\w'"]*\*{8})*(?:[^\s\w'")\]}]*[^\s\w'")\]},.:;])?/, MASK)
    end

    # Accepts a noted word, a few signs, a small number, a name with `::`, and a path on this machine.
    def public?(word)
      return true if @public.include?(word) || word.match?(/\A([^[:word:]]{0,3}|\d{1,2})\z/) || QUALIFIED_NAME.match?(word)

      word.match?(%r{\A/\w+/[\w./@-]+(:\d+)*(:in)?\z}) && FileTest.directory?(word[%r{\A/\w+}])
    end

    # Notes the plain words of some code as public. One with digits or signs may be a literal password.
    def note_prose(code)
      @public.merge(code.scrub.gsub(/\\[nt]/, ' ').scan(PROSE).flat_map { |word| [word, *word.split('.')] })
    end

    # Returns the statement of the site's function or template in which an error was raised.
    def ruby_statement(error)
      frame = error.backtrace_locations.to_a.find { |each| !Places::NOT_THE_SITES.match?(each.path) }
      return '' unless frame&.path&.end_with?('.rb', '.erb')

      read(frame.path).lines.drop(frame.lineno - 1).join[/\A(?:.*[,+(\\]\n)*.*/]
    end

    def manifests(environment)
      types = environment&.known_resource_types or return []
      [types.hostclasses, types.definitions, types.nodes].flat_map(&:values).map(&:file).compact.uniq
    end

    def puppets_words
      @puppets_words ||= begin
        puppet = $LOADED_FEATURES.grep(%r{/puppet/error\.rb\z}).first
        code = Dir.glob(["#{File.dirname(puppet)}/**/*.rb", "#{__dir__}/*.rb"]).map { |file| read(file) }.join
        code.gsub(/^ *#.*/, '').scan(/[A-Za-z]+(?:['_-][A-Za-z]+)*/).to_set.merge(OTHER_WORDS)
      end
    end

    def causes(error)
      error ? [error, *causes(error.cause)] : []
    end

    def read(file)
      FileTest.file?(file) ? File.read(file, encoding: 'UTF-8').scrub : ''
    end
  end

  Puppet::Pops::Evaluator::EvaluatorImpl.prepend(Module.new do
    def call_function(name, arguments, call, *)
      super
    rescue StandardError => e
      Failure.note_call(e, name, arguments, call)
      raise
    end
  end)
end
