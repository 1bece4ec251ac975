require 'digest'

# Lets Hiera read eyaml without its key, and without its gem.
#
# A value that cannot be decrypted becomes ENC_ and a digest of its ciphertext. So it changes when
# that does, and passes for a password or a tag, as the ciphertext would not.
module Eyaml
  CIPHERTEXT = %r{ENC\[(\w+,)?[A-Za-z0-9+/=\s]+\]}.freeze
  Token = Struct.new(:to_plain_text)

  # Takes the place of the gem's parser, which is nil where the gem or the key is missing.
  Parser = Struct.new(:real) do
    def parse(text)
      [Token.new(text.gsub(CIPHERTEXT) { |ciphertext| decrypted(ciphertext) || stand_in(ciphertext) })]
    end

    def decrypted(ciphertext)
      real&.parse(ciphertext)&.map(&:to_plain_text)&.join&.tap { |plain| Lookups.note([], plain, true) }
    rescue StandardError, LoadError
      nil
    end

    def stand_in(ciphertext)
      "ENC_#{Digest::SHA256.hexdigest(ciphertext.gsub(/\s/, ''))[0, 28]}"
    end
  end
end

if Puppet.features.hiera_eyaml?
  Hiera::Backend::Eyaml::Parser::ParserFactory.singleton_class.prepend(Module.new do
    def hiera_backend_parser
      # A key that the sandbox hides is not tried, or its absence would be blamed for any failure.
      key = Hiera::Backend::Eyaml::Options[:pkcs7_private_key]
      Eyaml::Parser.new(key && !FileTest.readable?(key.to_s) ? nil : super)
    end
  end)
else
  Puppet.features.add(:hiera_eyaml) { true }
  $LOADED_FEATURES.concat(%w[encryptor utils options parser/parser].map { |name| "hiera/backend/eyaml/#{name}.rb" })

  # As much of the gem as Puppet's eyaml_lookup_key calls.
  class Hiera
    module Backend
      module Eyaml
        module Options
          def self.set(_options); end
        end

        module Parser
          module ParserFactory
            def self.hiera_backend_parser
              ::Eyaml::Parser.new
            end
          end
        end
      end
    end
  end
end
